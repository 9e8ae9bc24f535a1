// With x = 2^e (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2), log(x) is e ln 2 + log(1 + f). The last is
// 2 atanh(s) for s = f / (2 + f), a short series. Powers and the inverse hyperbolic functions
// follow.

#include "codegen/kernel/math/Format.h"

namespace kina::kernel {
namespace {

/// e and f.
std::pair<Reg, Reg> splitExponent(Reg x) {
  Format f(x);
  Reg isSubnormal = x < std::ldexp(1.0, 1 - f.bias);
  Reg rootHalf = bitsOf(f.number(std::numbers::sqrt2 / 2));
  Reg bits = bitsOf(select(isSubnormal, x * std::ldexp(1.0, f.fraction), x)) - rootHalf;
  // AVX2 can neither shift 64-bit integers with their sign nor convert them.
  Reg top = f.isWide ? resize(bits >> 32, 32) : bits;
  Reg exponent = f.code.make(Opcode::SignedToFloat, f.type,
                             apply(Opcode::ShiftRightSigned, {top, f.fraction % 32}));
  return {exponent - select(isSubnormal, f.number(f.fraction), 0),
          bitcast((bits & llvm::maxUIntN(f.fraction)) + rootHalf, f.type) - 1};
}

Reg withEdges(Reg x, Reg plain) {
  plain = select(equal(x, 0), -INFINITY, select(equal(x, INFINITY), x, plain));
  return select(x >= 0, plain, NAN);
}

/// To about 12 more bits than the format has, for a finite x above zero:
/// e ln 2 + 2s + s^3 (2/3 + s^2 tail), with each product and sum kept as a pair.
Pair preciseLog(Reg x) {
  Format format(x);
  auto [e, f] = splitExponent(x);
  Reg inverse = 1 / (f + 2), s = f * inverse, twice = s + s;
  Pair square = exactProduct(s, s);
  // What s lost in rounding, times the series' slope, 2 / (1 - s^2).
  Reg lost = residual(f - twice, s, f) * inverse;
  Reg slope = polynomial(square.high, {2, 2, 2});
  Reg tail =
      format.isWide
          ? polynomial(square.high, {0.1172432706088951, 0.11706126464558674, 0.13334808798812547,
                                     0.15384594887007175, 0.18181818336099848, 0.22222222221652765,
                                     0.2857142857142937, 0.4})
          : polynomial(square.high, {0.1912133, 0.222047299, 0.285715321, 0.399999999});
  auto [twoThirds, rest] = format.split(2. / 3, 3.700743415417188e-17);
  Reg factor = multiplyAdd(square.high, tail, twoThirds);
  Reg restOfFactor = multiplyAdd(square.high, tail, twoThirds - factor) + rest;
  Pair cube = exactProduct(square.high, s), cubic = exactProduct(cube.high, factor);
  Reg low = multiplyAdd(multiplyAdd(square.low, s, cube.low), factor,
                        multiplyAdd(cube.high, restOfFactor, cubic.low));
  Pair linear = exactSum(e * format.ln2High, twice), sum = exactSum(linear.high, cubic.high);
  low = multiplyAdd(lost, slope, low) + (linear.low + sum.low);
  return exactSum(sum.high, multiplyAdd(e, format.ln2Low, low));
}

/// Whole results, such as log10(1000), are exact.
Reg scaledLog(Reg x, double scale, double restOfScale) {
  auto [high, low] = Format(x).split(scale, restOfScale);
  Pair natural = preciseLog(x), product = exactProduct(natural.high, high);
  return withEdges(x, product.high + multiplyAdd(natural.low, high,
                                                 multiplyAdd(natural.high, low, product.low)));
}

/// 2^(y log2 x) for f32 operands, in f64, which has digits to spare.
Reg powThroughDoubles(Reg x, Reg y) {
  Type f64 = x.code().types.getF64Type();
  Reg wide = resizeFloat(x, f64);
  Format f(wide);
  Reg rootHalf = bitsOf(f.number(std::numbers::sqrt2 / 2)), bits = bitsOf(wide) - rootHalf;
  Reg e = f.code.make(Opcode::SignedToFloat, f64,
                      apply(Opcode::ShiftRightSigned, {resize(bits >> 32, 32), f.fraction - 32}));
  Reg m = bitcast((bits & llvm::maxUIntN(f.fraction)) + rootHalf, f64), s = (m - 1) / (m + 1);
  Reg series = polynomial(s * s, {1. / 11, 1. / 9, 1. / 7, 1. / 5, 1. / 3, 1});
  Reg t =
      resizeFloat(y, f64) * select(equal(x, 0), -1e200, multiplyAdd(s * (2 * log2e), series, e));
  t = atLeast(atMost(t, 200), -200);
  Reg rounded = t + (f.rounder + f.bias), r = (t - (rounded - (f.rounder + f.bias))) * ln2;
  Reg power =
      polynomial(r, {1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 0.5, 1, 1});
  Reg isRare = (bitsOf(x) >= 0x7f800000) | ~isFinite(y);
  return orLibm(resizeFloat(power * f.powerOfTwo(bitsOf(rounded)), x.type()), isRare, "pow",
                {x, y});
}

/// The power for any operands, from y log|x| and from its exponential if that is in range.
Reg powAtEdges(Reg x, Reg y, Reg logarithm, Reg plain) {
  Format f(x);
  Reg isExtreme = ~(abs(logarithm) < (f.bias + f.fraction + 2) * ln2) | equal(x, 0) | isInfinite(x);
  Reg limit = select(equal(abs(x) > 1, y > 0), f.number(INFINITY), 0);
  Reg size = select(equal(abs(x), 1), 1, select(isExtreme, limit, plain));
  Reg isWhole = equal(floor(y), y), isOdd = isWhole & ~equal(floor(y * 0.5) * 2, y);
  Reg isUndefined = isNan(x) | isNan(y) | ((x < 0) & isFinite(x) & ~isWhole);
  Reg result = select(isUndefined, NAN, copySign(size, select(isOdd, x, 1)));
  return select(equal(y, 0) | equal(x, 1), 1, result);
}

/// log(1 + excess), where that is log(2x) for an x so large that `excess` may have overflowed.
Reg logOfSum(Reg x, Reg excess) {
  Reg isHuge = x > 0x1p28;
  return log1p(select(isHuge, x - 1, excess)) + select(isHuge, Format(x).number(ln2), 0);
}

} // namespace

Reg log(Reg x) {
  Format format(x);
  auto [e, f] = splitExponent(x);
  Reg small;
  if (format.isWide) {
    // log(1 + f) = f - f^2 / 2 + s (f^2 / 2 + odd), where only small terms meet the quotient.
    Reg s = f / (f + 2), halfSquare = f * f * 0.5;
    Reg odd = s * s *
              polynomial(s * s, {0.14617807153462828, 0.15331611722050653, 0.18182892432537032,
                                 0.22222211089379493, 0.28571428626253836, 0.3999999999989889,
                                 0.666666666666667});
    small = multiplyAdd(s, halfSquare + odd, e * format.ln2Low) - halfSquare + f;
  } else {
    // f32 needs so few terms that a polynomial in f beats the division.
    Reg tail = polynomial(f, {-0.0763449296, 0.12761575, -0.131601825, 0.142017588, -0.166233569,
                              0.200012267, -0.250008196, 0.333333313, -0.5});
    small = multiplyAdd(f * f, tail, multiplyAdd(e, format.ln2Low, f));
  }
  return withEdges(x, multiplyAdd(e, format.ln2High, small));
}

Reg log2(Reg x) { return scaledLog(x, log2e, 2.0355273740931033e-17); }
Reg log10(Reg x) { return scaledLog(x, std::numbers::log10e, 1.098319650216765e-17); }

/// The logarithm of the rounded 1 + x, corrected to first order for that rounding.
Reg log1p(Reg x) {
  Reg sum = x + 1, plain = log(sum), lost = (x - (sum - 1)) / sum;
  return select(equal(sum, 1), x, select(isFinite(plain), plain + lost, plain));
}

Reg pow(Reg x, Reg y) {
  Format f(x);
  if (f.facts.isCpu && !f.isWide)
    return powThroughDoubles(x, y);
  // The exponential magnifies errors, so y log|x| is a pair.
  Pair logarithm = preciseLog(abs(x)), power = exactProduct(y, logarithm.high);
  power.low = multiplyAdd(y, logarithm.low, power.low);
  auto [parts, biased] = preciseExp(power);
  Reg nearOne = parts.high + parts.low;
  Reg isUsual = (x > 0) & (x < INFINITY) & (abs(power.high) < (f.bias - 2) * ln2);
  Reg result = unlessRare(nearOne * f.powerOfTwo(biased - f.bias), ~isUsual, [&, biased = biased] {
    return powAtEdges(x, y, power.high, scaleByPowerOfTwo(nearOne, biased));
  });
  return select(equal(y, 2), x * x, result);
}

/// A float's bits are nearly its logarithm, so a third of them gives y = x^(-1/3) to 4%. A
/// polynomial mends that, and a step of Newton's method mends the root, x y^2.
Reg cbrt(Reg x) {
  Format f(x);
  // Towards 1, so that nothing below is subnormal or overflows.
  Reg isSmall = abs(x) < 1;
  int shift = f.isWide ? 40 : 21;
  Reg size =
      abs(x) * select(isSmall, f.number(std::ldexp(1.0, 3 * shift)), std::ldexp(1.0, -3 * shift));
  unsigned half = f.width / 2;
  uint64_t third = llvm::maxUIntN(half) / 3, one = uint64_t(f.bias) << f.fraction;
  uint64_t start = one + (one >> half) * third - uint64_t(std::ldexp(0.0662, f.fraction));
  Reg y = bitcast(start - (bitsOf(size) >> half) * third, f.type);
  Reg h = multiplyAdd(-(size * y), y * y, 1);
  // (1 - h)^(-1/3), for |h| <= 0.115.
  y = y * (f.isWide ? polynomial(h, {0.11350677708306134, 0.12718602111622243, 0.1440108902267891,
                                     0.17282384110932952, 0.22222228405314617, 0.33333335929431873,
                                     0.9999999999720616})
                    : polynomial(h, {0.175008483, 0.224145509, 0.333325594, 0.99999681}));
  Reg root = size * (y * y);
  root = multiplyAdd(residual(size, root * root, root), y * y * (1. / 3), root);
  root = root * select(isSmall, f.number(std::ldexp(1.0, -shift)), std::ldexp(1.0, shift));
  return select(isFinite(x) & ~equal(x, 0), copySign(root, x), x);
}

Reg asinh(Reg x) {
  return copySign(logOfSum(abs(x), abs(x) + x * x / (1 + sqrt(multiplyAdd(x, x, 1)))), x);
}

Reg acosh(Reg x) {
  Reg over = x - 1;
  return select(x < 1, NAN, logOfSum(x, over + sqrt(multiplyAdd(over, over, over + over))));
}

Reg atanh(Reg x) {
  Reg twice = abs(x) * 2, ratio = twice / (1 - abs(x));
  Reg size = log1p(select(twice < 1, multiplyAdd(ratio, abs(x), twice), ratio)) * 0.5;
  return copySign(
      select(abs(x) < 1, size, select(equal(abs(x), 1), Format(x).number(INFINITY), NAN)), x);
}

} // namespace kina::kernel
