// What the maths functions share: the facts of f32 or f64, and arithmetic in twice its precision.
// Unless it asks `Arithmetic`, no formula depends on a multiply-add being fused, on subnormals
// being kept, or on the last bit of a quotient.
#pragma once

#include "codegen/kernel/math/Math.h"

#include <numbers>

namespace kina::kernel {

using std::numbers::ln2, std::numbers::log2e, std::numbers::pi;

struct Format {
  explicit Format(Reg like)
      : code(like.code()), facts(code.arithmetic), type(like.type()), width(like.width()),
        isWide(width == 64), fraction(isWide ? 52 : 23), bias(isWide ? 1023 : 127),
        rounder(std::ldexp(1.5, fraction)), ln2High(isWide ? 0x1.62e42feep-1 : 0.693359375),
        ln2Low(isWide ? 1.9082149292705877e-10 : -2.12194440e-4) {}

  Reg number(double value) const { return code.typed(value, type); }
  /// 2^n, from an integer whose low bits are n + bias.
  Reg powerOfTwo(Reg biased) const { return bitcast(biased << fraction, type); }
  /// A constant, given as f64's nearest and what that leaves, as this format's two.
  std::pair<double, double> split(double high, double low) const {
    return isWide ? std::pair(high, low)
                  : std::pair<double, double>(float(high), high - float(high));
  }

  Code &code;
  const Arithmetic &facts;
  Type type;
  unsigned width;
  bool isWide;
  int fraction, bias;
  /// Adding this rounds a small number to an integer, which is then in the low bits of the sum.
  double rounder;
  /// The first part is short enough for its product with any exponent to be exact.
  double ln2High, ln2Low;
};

inline Reg abs(Reg x) { return apply(Opcode::Abs, x); }
inline Reg floor(Reg x) { return apply(Opcode::Floor, x); }
inline Reg isInfinite(Reg x) { return equal(abs(x), INFINITY); }
inline Reg isFinite(Reg x) { return abs(x) < INFINITY; }
inline Reg hasMinusSign(Reg x) { return isNegative(bitsOf(x)); }
/// NaN passes through both.
inline Reg atMost(Reg x, double limit) { return select(x > limit, limit, x); }
inline Reg atLeast(Reg x, double limit) { return select(x < limit, limit, x); }
inline Reg resizeFloat(Reg x, Type type) { return x.code().make(Opcode::ResizeFloat, type, x); }

/// The highest power comes first. Fits are near the best for their stated ranges, and good to a
/// quarter of an ULP, so rounding dominates.
Reg polynomial(Reg x, ArrayRef<double> coefficients);

/// `value`, but libm's function of that name where `isRare` holds. Needs `Arithmetic::isCpu`.
Reg orLibm(Reg value, Reg isRare, StringRef name, ArrayRef<Reg> operands);

/// `general` serves every argument, and `usual` all but the rare ones, for which a CPU branches.
Reg unlessRare(Reg usual, Reg isRare, function_ref<Reg()> general);

/// A number as a sum of two, of which the second is far smaller.
struct Pair {
  Reg high, low;
};

/// Exact, if `larger` is the larger or is zero.
inline Pair exactSum(Reg larger, Reg smaller) {
  Reg sum = larger + smaller;
  return {sum, larger - sum + smaller};
}
Pair exactProduct(Reg left, Reg right);
/// `whole - left * right`, where the two nearly cancel.
Reg residual(Reg whole, Reg left, Reg right);
/// With an error of little over half an ULP.
Reg quotient(Pair above, Pair below);

/// The significand as an integer, and the biased exponent as a word.
std::pair<Reg, Reg> decompose(Reg x);

// The functions, which are right at NaN, the infinities and both zeros.

Reg sqrt(Reg x);

Reg exp(Reg x);
Reg exp2(Reg x);
Reg expm1(Reg x);
Reg sinh(Reg x);
Reg cosh(Reg x);
Reg tanh(Reg x);
/// exp(x) as a pair near 1, and its exponent for `scaleByPowerOfTwo`. `x` must not overflow.
std::pair<Pair, Reg> preciseExp(Pair x);
/// x * 2^n, from an integer whose low bits are n + 2 bias. 2^n itself may be out of range.
Reg scaleByPowerOfTwo(Reg x, Reg biased);

Reg log(Reg x);
Reg log2(Reg x);
Reg log10(Reg x);
Reg log1p(Reg x);
Reg pow(Reg x, Reg y);
Reg cbrt(Reg x);
Reg asinh(Reg x);
Reg acosh(Reg x);
Reg atanh(Reg x);

Reg sin(Reg x);
Reg cos(Reg x);
Reg tan(Reg x);
Reg asin(Reg x);
Reg acos(Reg x);
Reg atan(Reg x);
Reg atan2(Reg y, Reg x);

Reg erf(Reg x);
Reg erfc(Reg x);

} // namespace kina::kernel
