// With x = r + n ln 2 and |r| <= ln(2) / 2, exp(x) is a polynomial in r, times 2^n. The hyperbolic
// functions follow from that.

#include "codegen/kernel/math/Format.h"

namespace kina::kernel {
namespace {

struct Reduced {
  /// r is `exact - n * ln2Low`.
  Reg r, exact, n;
  /// An integer whose low bits are n + the bias that was asked for.
  Reg biased;
};

Reduced reduce(Reg x, int bias) {
  Format f(x);
  Reg rounded = multiplyAdd(x, log2e, f.rounder + bias), n = rounded - (f.rounder + bias);
  Reg exact = multiplyAdd(n, -f.ln2High, x);
  return {multiplyAdd(n, -f.ln2Low, exact), exact, n, bitsOf(rounded)};
}

/// (exp(r) - 1 - r) / r^2.
Reg tailOfExp(Reg r) {
  if (r.width() == 32)
    return polynomial(r, {0.00138825097, 0.00836658012, 0.0416672006, 0.166665435, 0.49999997});
  return polynomial(r, {2.09147553258932e-09, 2.5105312729622103e-08, 2.755727347871858e-07,
                        2.755725517000089e-06, 2.480158732567746e-05, 0.0001984126987500228,
                        0.0013888888888883711, 0.008333333333326084, 0.04166666666666667,
                        0.1666666666666667, 0.5});
}

Reg smallExp(Reg r) {
  if (r.width() == 32)
    return polynomial(r,
                      {0.00138144672, 0.00836878084, 0.0416683927, 0.166665196, 0.49999994, 1, 1});
  return multiplyAdd(r * r, tailOfExp(r), r) + 1;
}

/// exp(x) * 2^shift.
Reg scaledExp(Reg x, int shift) {
  Format f(x);
  // At the lower limit both powers of two are zero, so a masked score costs no slow underflow.
  x = atLeast(atMost(x, (f.bias + 2 - shift) * ln2), -(2 * f.bias + shift) * ln2);
  Reduced parts = reduce(x, 2 * f.bias + shift);
  return scaleByPowerOfTwo(smallExp(parts.r), parts.biased);
}

/// (exp(x) - 1) * 2^shift, where that power of two is in range.
Reg scaledExpm1(Reg x, int shift) {
  Format f(x);
  auto [r, exact, n, biased] = reduce(x, f.bias + shift);
  Reg scale = f.powerOfTwo(biased), start = scale - std::ldexp(1.0, shift);
  if (!f.isWide)
    return multiplyAdd(scale, multiplyAdd(r * r, tailOfExp(r), r), start);
  // The sum may cancel, so what r lost in rounding counts.
  Reg lost = multiplyAdd(n, -f.ln2Low, exact - r);
  Pair head = exactSum(start, scale * r);
  return multiplyAdd(scale, multiplyAdd(r * r, tailOfExp(r), multiplyAdd(lost, r, lost)),
                     head.low) +
         head.high;
}

/// With 2|x| = r + n ln 2 and e = r coth(r / 2), exp(r) is (e + r) / (e - r). So tanh|x| is
/// (less e + more r) / (more e + less r), where `less` and `more` are 2^n - 1 and 2^n + 1.
Reg wideTanh(Reg x) {
  Format f(x);
  Reduced parts = reduce(atMost(abs(x), 20) * 2, f.bias);
  Reg r = parts.r, scale = f.powerOfTwo(parts.biased), less = scale - 1, more = scale + 1;
  // e - 2.
  Reg bend = r * r *
             polynomial(r * r, {4.1437708003784215e-08, -1.6534060128868013e-06,
                                6.613756471683993e-05, -0.0027777777777564525, 0.1666666666666666});
  Reg e = bend + 2, inverse = 1 / multiplyAdd(more, e, less * r);
  Reg rough = multiplyAdd(less, e, more * r) * inverse;
  // What that leaves of the dividend is ofE e + ofR r.
  Reg ofE = residual(less, rough, more), ofR = residual(more, rough, less);
  Reg left = multiplyAdd(ofE, bend, multiplyAdd(ofR, r, ofE + ofE));
  return copySign(multiplyAdd(left, inverse, rough), x);
}

Reg quickExp2(Reg x, bool mayFlush) { return x.code().make(Opcode::Exp2, x.type(), x, mayFlush); }

} // namespace

Reg scaleByPowerOfTwo(Reg x, Reg biased) {
  Format f(x);
  Reg half = biased >> 1;
  return x * f.powerOfTwo(half) * f.powerOfTwo(biased - half);
}

Reg exp(Reg x) {
  if (Format f(x); f.isWide || !f.facts.hasQuickFunctions)
    return scaledExp(x, 0);
  // 2^(x log2 e), mended by what the product lost.
  constexpr double kOutOfRange = 128, kLog2eHigh = float(log2e);
  x = apply(Opcode::Min, {apply(Opcode::Max, {x, -kOutOfRange}), kOutOfRange});
  Pair power = exactProduct(x, kLog2eHigh);
  Reg lost = multiplyAdd(x, log2e - kLog2eHigh, power.low);
  return quickExp2(power.high, /*mayFlush=*/false) * multiplyAdd(lost, ln2, 1);
}

std::pair<Pair, Reg> preciseExp(Pair x) {
  Format f(x.high);
  Reduced parts = reduce(x.high, 2 * f.bias);
  Pair r = exactSum(parts.exact, multiplyAdd(parts.n, -f.ln2Low, x.low));
  Pair head = exactSum(f.number(1), r.high);
  Reg rest = multiplyAdd(r.high * r.high, tailOfExp(r.high), r.low * head.high) + head.low;
  return {{head.high, rest}, parts.biased};
}

Reg expBesideOne(Reg x) {
  Format f(x);
  // Halved, so that the power of two does not overflow before the result does.
  x = atLeast(atMost(x, (f.bias + 2) * ln2), -(f.fraction + 6) * ln2);
  Reduced parts = reduce(x, f.bias - 1);
  return smallExp(parts.r) * f.powerOfTwo(parts.biased) * 2;
}

Reg exp2(Reg x) {
  Format f(x);
  x = atLeast(atMost(x, f.bias + 2), -f.bias - f.fraction - 2);
  Reg rounded = x + (f.rounder + 2 * f.bias), n = rounded - (f.rounder + 2 * f.bias);
  return scaleByPowerOfTwo(smallExp((x - n) * ln2), bitsOf(rounded));
}

Reg expm1(Reg x) {
  Format f(x);
  // Halved, so that the power of two does not overflow before the result does.
  Reg half = scaledExpm1(atLeast(atMost(x, (f.bias + 1.4) * ln2), -(f.fraction + 6) * ln2), -1);
  return select(abs(x) < std::ldexp(1.0, -f.fraction - 2), x, half + half);
}

/// sinh(n ln 2) cosh(r) + cosh(n ln 2) sinh(r), which needs no division.
Reg sinh(Reg x) {
  Format f(x);
  // Halved, so that the power of two does not overflow before the result does.
  auto [r, exact, n, biased] = reduce(atMost(abs(x), (f.bias + 2.4) * ln2), f.bias - 2);
  Reg rising = f.powerOfTwo(biased);
  Reg falling =
      bitcast((uint64_t(2 * f.bias - 4) << f.fraction) - bitsOf(atMost(rising, 0x1p60)), f.type);
  Reg sine = rising - falling, cosine = rising + falling, square = r * r;
  // (cosh(r) - 1) / r^2 and (sinh(r) - r) / r^3.
  Reg even =
      f.isWide ? polynomial(square, {2.7631396974301933e-07, 2.4801489594430822e-05,
                                     0.001388888894738168, 0.04166666666651384, 0.5000000000000013})
               : polynomial(square, {0.00139462717, 0.0416662664, 0.5});
  Reg odd = f.isWide ? polynomial(square,
                                  {2.5109081777212295e-08, 2.7557244081441266e-06,
                                   0.0001984126988625288, 0.00833333333332158, 0.16666666666666677})
                     : polynomial(square, {0.00836661217, 0.166665428});
  Reg tail =
      multiplyAdd(cosine, multiplyAdd(r * square, odd, n * -f.ln2Low), sine * (square * even));
  Reg half = multiplyAdd(cosine, exact, sine) + tail;
  return select(abs(x) < 0x1p-28, x, copySign(half + half, x));
}

Reg cosh(Reg x) {
  Reg half = scaledExp(abs(x), -1);
  return select(abs(x) > 20, half, half + 0.25 / half);
}

Reg tanh(Reg x) {
  Format f(x);
  if (f.isWide)
    return wideTanh(x);
  if (!f.facts.hasQuickFunctions) {
    // e / (e + 2) with e = expm1(2|x|), which loses nothing near zero.
    Reg size = atMost(abs(x), 10), e = scaledExpm1(size + size, 0);
    return copySign(e / (e + 2), x);
  }
  // (tanh(x) / x - 1) / x^2 in x^2, up to `kNear`; then 1 - 2 / (exp(2|x|) + 1).
  constexpr double kNear = 0.625;
  Reg square = x * x;
  Reg tail =
      polynomial(square, {-0.00592367304, 0.0208467133, -0.0538075976, 0.133323148, -0.333333164});
  Reg power = quickExp2(abs(x) * (2 * log2e), /*mayFlush=*/true);
  Reg gap = f.code.make(Opcode::Divide, f.type, {f.number(2), power + 1}, /*number=*/1);
  return copySign(select(abs(x) < kNear, multiplyAdd(square * tail, x, x), 1 - gap), x);
}

} // namespace kina::kernel
