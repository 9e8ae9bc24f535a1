// An angle is written as a count of quarter turns and a rest r, with |r| <= pi / 4. Its sine is
// then that of r, or the cosine of r, with a sign.

#include "codegen/kernel/math/Format.h"

namespace kina::kernel {
namespace {

struct Angle {
  Reg finish(Reg value, StringRef name, Reg x) const {
    return isRare ? orLibm(value, isRare, name, x) : value;
  }

  /// An integer of the angle's width, of which the low two bits count.
  Reg quarters;
  /// Its second part may be null.
  Pair rest;
  /// Where this reduction fails, so that libm must serve; null if it never does.
  Reg isRare;
};

/// The fraction of 2 / pi.
constexpr llvm::StringLiteral kTwoOverPi =
    "a2f9836e4e441529fc2757d1f534ddc0db6295993c439041fe5163abdebbc561b7246e3a424dd2e006492eea09d1"
    "921cfe1deb1cb129a73ee88235f52ebb4484e99c7026b45f7e413991d639835339f49c845f8bbdf9283b1ff897ff"
    "de05980fef2f118b5a0a6d1f6d367ecf27cb09b74f463f669e5fea2d7527bac7ebe5f17b3d0739f78a5292ea6bfb"
    "5fb11f8d5d0856033046fc7b6bab";

/// Three words of 2 / pi, starting with the bit that weighs 2 when it meets the lowest bit of a
/// significand. Earlier bits only add whole turns.
std::array<Reg, 3> twoOverPiFor(const Format &f, Reg exponent) {
  // Zeros come first, for small exponents.
  unsigned digitBits = 4 * kTwoOverPi.size(), width = f.width;
  APInt table = APInt(digitBits, kTwoOverPi, 16).zext(digitBits + width);
  Reg start = exponent + (int(width) - 2 - f.bias - f.fraction), first = start / width;
  std::array<Reg, 4> words;
  for (auto [later, word] : llvm::enumerate(words)) {
    word = f.code.typed(0, f.code.types.getIntegerType(width));
    for (unsigned place = 0; place <= (f.bias - f.fraction + width) / width; ++place)
      word = select(equal(first, place),
                    table.extractBitsAsZExtValue(width, digitBits - (place + later) * width), word);
  }
  Reg shift = resize(start % width, width);
  auto joined = [&](int i) { return words[i] << shift | words[i + 1] >> 1 >> (width - 1 - shift); };
  return {joined(0), joined(1), joined(2)};
}

/// Payne and Hanek's reduction, in integers, which serves every x.
Angle reduceExactly(Reg x) {
  Format f(x);
  unsigned width = f.width;
  auto [significand, exponent] = decompose(x);
  std::array<Reg, 3> digits = twoOverPiFor(f, exponent);
  Reg middle = significand * digits[1], low = middle + multiplyHigh(significand, digits[2]);
  Reg high = significand * digits[0] + multiplyHigh(significand, digits[1]);
  high = select(low < middle, high + 1, high);
  // The top two bits count quarter turns. The rest, read with a sign, is what is left over.
  Reg quarters = (high + (uint64_t(1) << (width - 3))) >> (width - 2);
  Reg upper = high << 2 | low >> (width - 2), isBack = isNegative(upper);
  auto real = [&](Reg part) {
    return f.code.make(Opcode::UnsignedToFloat, f.type, select(isBack, ~part, part));
  };
  double unit = std::ldexp(1.0, -int(width));
  Reg rest = multiplyAdd(real(low << 2), unit, real(upper)) * (unit * pi / 2);
  rest = select(isFinite(x), select(isBack ^ (x < 0), -rest, rest), NAN);
  Reg isSmall = abs(x) <= pi / 4;
  return {select(isSmall, 0, select(x < 0, -quarters, quarters)), {select(isSmall, x, rest)}};
}

/// Cody and Waite's: x - n pi / 2 in f64, with pi / 2 in parts whose products with n are exact.
Angle reduceQuickly(Reg x) {
  constexpr double kHigh = 0x1.921fb544p+0, kMiddle = 0x1.0b4611a6p-34,
                   kLow = 2.0222662487959506e-21;
  // That holds while n has at most 20 bits.
  Reg isHuge = abs(x) > 1e6;
  bool isWide = x.width() == 64;
  Reg wide = isWide ? x : resizeFloat(x, x.code().types.getF64Type());
  double rounder = Format(wide).rounder;
  Reg rounded = multiplyAdd(wide, 2 / pi, rounder), n = rounded - rounder;
  Reg rest = multiplyAdd(n, -kHigh, wide), quarters = resize(bitsOf(rounded), x.width());
  if (!isWide)
    return {quarters, {resizeFloat(multiplyAdd(n, -(kMiddle + kLow), rest), x.type())}, isHuge};
  Pair first = exactSum(rest, n * -kMiddle);
  Pair second = exactSum(first.high, multiplyAdd(n, -kLow, first.low));
  // Very near a multiple of pi / 2, three parts are too few.
  return {quarters, second, isHuge | (abs(second.high) < abs(n) * 0x1p-60)};
}

Angle reduce(Reg x) { return x.code().arithmetic.isCpu ? reduceQuickly(x) : reduceExactly(x); }

/// The sine and the cosine of an angle's rest.
struct Circle {
  explicit Circle(Reg x) : angle(reduce(x)) {
    auto [r, low] = angle.rest;
    Reg square = r * r;
    if (x.width() == 32) {
      sine = r * polynomial(square, {-0.000195166562, 0.00833217334, -0.166666552, 1});
      cosine = polynomial(square, {2.43827217e-05, -0.00138866727, 0.0416666195, -0.5, 1});
      return;
    }
    Reg odd = square * polynomial(square, {-7.586576588170975e-13, 1.6058529572267874e-10,
                                           -2.5052106219521895e-08, 2.755731921930192e-06,
                                           -0.00019841269841265017, 0.008333333333333331,
                                           -0.16666666666666666});
    Reg even = square * polynomial(square, {-1.1382456778061164e-11, 2.087614382799313e-09,
                                            -2.7557317260008837e-07, 2.480158729874307e-05,
                                            -0.0013888888888887382, 0.041666666666666664});
    Pair head = exactSum(Format(x).number(1), square * -0.5);
    sine = r + (low ? multiplyAdd(r, odd, low * head.high) : r * odd);
    sine = select(equal(x, 0), x, sine);
    cosine = head.high + multiplyAdd(square, even, low ? multiplyAdd(-r, low, head.low) : head.low);
  }

  /// The sine of the whole angle, `turn` quarter turns on.
  Reg sineAfter(int turn) const {
    Reg quarters = turn ? angle.quarters + turn : angle.quarters;
    Reg size = select(equal(quarters & 1, 0), sine, cosine);
    return bitcast(bitsOf(size) ^ (quarters & 2) << (size.width() - 2), size.type());
  }

  Angle angle;
  Reg sine, cosine;
};

/// tan(r) is r / (r cot r), and after an odd count of quarter turns it is minus the inverse.
Reg wideTangent(Reg x) {
  Format f(x);
  Angle angle = reduce(x);
  Pair r{angle.rest.high, angle.rest.low ? angle.rest.low : f.number(0)};
  Reg square = r.high * r.high;
  // (1 - r cot r) / r^2.
  Reg tail =
      polynomial(square, {3.2410733160141223e-10, 2.101193804094253e-09, 2.2341876325694888e-08,
                          2.1919323404949677e-07, 2.164426224539759e-06, 2.1377794526062525e-05,
                          0.00021164021224292595, 0.0021164021163570953, 0.022222222222223885,
                          0.3333333333333333});
  Pair below = exactSum(f.number(1), -square * tail);
  below.low = multiplyAdd(r.high * r.low, -0.7, below.low);
  Reg isEven = equal(angle.quarters & 1, 0);
  auto pick = [&](Pair even, Pair odd) {
    return Pair{select(isEven, even.high, odd.high), select(isEven, even.low, odd.low)};
  };
  Reg size = quotient(pick(r, below), pick(below, r));
  return angle.finish(select(equal(x, 0), x, select(isEven, size, -size)), "tan", x);
}

/// asin(|x|) if |x| <= 1/2, and otherwise half of acos(|x|), which is asin(sqrt((1 - |x|) / 2)).
/// It is the sum of the two parts, of which the second is under a twentieth.
Pair smallArcsine(Reg x, Reg isNearOne) {
  Reg square = select(isNearOne, multiplyAdd(abs(x), -0.5, 0.5), x * x);
  Reg sine = select(isNearOne, sqrt(square), abs(x));
  Reg tail =
      x.width() == 64
          ? polynomial(square, {0.03195470655981923, -0.016287809772001997, 0.019569892340409272,
                                0.0065123226958113435, 0.012172940825468008, 0.013884649398906669,
                                0.017359766080665723, 0.02237175384131201, 0.03038195931906457,
                                0.044642856823734194, 0.07500000000342834, 0.16666666666665383})
          : polynomial(square,
                       {0.0422169412, 0.0241484764, 0.0454769504, 0.0749524253, 0.166667539});
  return {sine, sine * square * tail};
}

/// quarters pi / 2 + factor angle, where both counts are small and whole.
Reg turnedBy(Reg quarters, Reg factor, Pair angle) {
  auto [quarter, rest] = Format(quarters).split(pi / 2, 1.2246467991473532e-16 / 2);
  Pair head = exactSum(quarters * quarter, factor * angle.high);
  return head.high + multiplyAdd(factor, angle.low, multiplyAdd(quarters, rest, head.low));
}

/// eighths pi / 4 + atan(t), for |t| <= 1/2.
Reg arctangentAfter(Reg eighths, Reg t) {
  Format f(t);
  Reg tail =
      f.isWide ? polynomial(t * t, {-0.00921106350457545, 0.024999689507439166,
                                    -0.038062247949910206, 0.046278700864163934,
                                    -0.05240064154410491, 0.05879573107799586, -0.06666435144143125,
                                    0.07692294677482633, -0.09090908618865388, 0.11111111100881761,
                                    -0.1428571428559874, 0.19999999999999485, -0.3333333333333333})
               : polynomial(t * t, {0.0422474998, -0.0823497628, 0.11006777, -0.142797929,
                                    0.19999875, -0.333333329});
  auto [eighth, restOfEighth] = f.split(pi / 4, 1.2246467991473532e-16 / 4);
  return multiplyAdd(eighths, eighth, multiplyAdd(t * t * t, tail, eighths * restOfEighth) + t);
}

} // namespace

Reg sin(Reg x) {
  Circle circle(x);
  return circle.angle.finish(circle.sineAfter(0), "sin", x);
}

Reg cos(Reg x) {
  Circle circle(x);
  return circle.angle.finish(circle.sineAfter(1), "cos", x);
}

Reg tan(Reg x) {
  if (x.width() == 64)
    return wideTangent(x);
  Circle circle(x);
  return circle.angle.finish(circle.sineAfter(0) / circle.sineAfter(1), "tan", x);
}

/// The angle is a multiple of pi / 4, plus or minus atan(t) for a t of at most a half.
Reg atan2(Reg y, Reg x) {
  Format f(x);
  Reg isSteep = abs(y) > abs(x);
  Reg less = select(isSteep, abs(x), abs(y)), more = select(isSteep, abs(y), abs(x));
  // Their sum must not overflow, and Vulkan's division is undefined for the very largest divisors.
  Reg shrink = select(more > 0x1p100, f.number(0.125), 1);
  Reg isFar = less + less > more, isDiagonal = equal(less, more) & (less > 0);
  less = less * shrink;
  more = more * shrink;
  // atan(less / more) is pi / 4 - atan((more - less) / (more + less)), whose difference is exact.
  Reg t = select(isFar, less - more, less) / select(isFar, less + more, more);
  t = select(isDiagonal | equal(less, 0), 0, t);
  Reg eighths = select(isFar | isDiagonal, f.number(1), 0);
  eighths = select(isSteep, 2 - eighths, eighths);
  eighths = select(hasMinusSign(x), 4 - eighths, eighths);
  t = select(isSteep ^ hasMinusSign(x), -t, t);
  return select(isNan(x) | isNan(y), NAN, copySign(arctangentAfter(eighths, t), y));
}

Reg atan(Reg x) {
  Format f(x);
  // Vulkan's division is undefined for the very largest divisors.
  Reg size = atMost(abs(x), 0x1p100), isFlat = size <= 0.5, isSteep = size >= 2;
  Reg t = select(isSteep, -1, size - 1) / select(isSteep, size, size + 1);
  Reg eighths = select(isFlat, 0, select(isSteep, f.number(2), 1));
  return copySign(arctangentAfter(eighths, select(isFlat, size, t)), x);
}

Reg asin(Reg x) {
  Format f(x);
  Reg isNearOne = abs(x) > 0.5;
  return copySign(turnedBy(select(isNearOne, f.number(1), 0), select(isNearOne, f.number(-2), 1),
                           smallArcsine(x, isNearOne)),
                  x);
}

Reg acos(Reg x) {
  Format f(x);
  Reg isNearOne = abs(x) > 0.5;
  Reg quarters = select(isNearOne, select(x < 0, f.number(2), 0), 1);
  Reg factor = select(isNearOne, f.number(2), -1);
  return turnedBy(quarters, select(x < 0, -factor, factor), smallArcsine(x, isNearOne));
}

} // namespace kina::kernel
