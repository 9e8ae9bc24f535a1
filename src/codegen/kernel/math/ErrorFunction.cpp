// erfc(x) is exp(-x^2) times a function that falls slowly, as 1 / (x sqrt(pi)). erf(x) is a series
// near zero, and 1 - erfc(x) beyond.

#include "codegen/kernel/math/Format.h"

namespace kina::kernel {

/// exp(-x^2) / erfc(x), in f64 and up to where erfc underflows. It is 1 + x (sqrt(pi) - S(x)), so
/// the roundings of the fraction S count for less than a fifth.
static Pair erfcDivisor(Reg x) {
  constexpr double kRootPi = 1.772453850905516, kRestOfRoot = -7.666586499825799e-17;
  Reg fraction =
      polynomial(x,
                 {1.619202003444686e-05, 0.00033566002356293556, 0.003414260578303309,
                  0.022066325940251735, 0.09918018865110365, 0.32059814186909874, 0.745770413572149,
                  1.2091175005947894, 1.251935885390309, 0.6440746838100031}) /
      polynomial(x, {1.6192020034534853e-05, 0.0003500098276818704, 0.003724448712658612,
                     0.02535268283118628, 0.1213382316998782, 0.4248664966935643, 1.10060611015897,
                     2.0850860781725506, 2.776608053918039, 2.3680102144417794, 1});
  Pair slope = exactSum(Format(x).number(kRootPi), -fraction), rise = exactProduct(x, slope.high);
  // This sum is exact in either order, as 1 has no low bits.
  Pair sum = exactSum(Format(x).number(1), rise.high);
  return {sum.high, multiplyAdd(x, slope.low + kRestOfRoot, sum.low + rise.low)};
}

Reg erfc(Reg x) {
  Reg size = atMost(abs(x), x.width() == 64 ? 27.5 : 11), result;
  // The exponential magnifies the square's rounding, so that is applied as well.
  Pair square = exactProduct(size, size);
  if (x.width() == 64) {
    auto [parts, biased] = preciseExp({-square.high, -square.low});
    result =
        scaleByPowerOfTwo(quotient(exactSum(parts.high, parts.low), erfcDivisor(size)), biased);
  } else {
    // (1 + 2x) exp(x^2) erfc(x), which is nearly flat.
    Reg flat = polynomial((size - 2) / (size + 2),
                          {3.71840761e-05, -0.00034308157, -0.0012518001, 0.00125453121,
                           0.00863161869, -0.00803921465, -0.0542028658, 0.164052591, -0.166031569,
                           -0.0927638784, 1.27697837});
    Reg ratio = flat / multiplyAdd(size, 2, 1);
    result = multiplyAdd(ratio, -square.low, ratio) * exp(-square.high);
  }
  return select(x < 0, 2 - result, result);
}

Reg erf(Reg x) {
  Format f(x);
  Reg size = atMost(abs(x), f.isWide ? 6 : 4), near, far;
  // erf(x) / x - 1 in x^2, for |x| <= 1.
  if (f.isWide) {
    near = polynomial(size * size,
                      {5.957176147746114e-11, -1.1372848856789924e-09, 1.4659775274046955e-08,
                       -1.6350312701054618e-07, 1.6461000484121361e-06, -1.4925595266831182e-05,
                       0.0001205533111164271, -0.000854832698083379, 0.0052239776248180145,
                       -0.026866170645076792, 0.11283791670954879, -0.3761263890318375,
                       0.1283791670955126});
    far = 1 - exp(-(size * size)) / erfcDivisor(size).high;
  } else {
    near = polynomial(size * size, {7.85386073e-05, -0.000801019371, 0.00518832775, -0.0268538129,
                                    0.112835854, -0.37612626, 0.128379166});
    // log2(erfc(x)), up to 4. That power of two cannot leave the range, so it is shorter than
    // `exp`.
    Reg power = polynomial(size, {0.00026888843, -0.00425257302, 0.0315056711, -0.14875161,
                                  -0.920648412, -1.62604591, -0.000492712534});
    Reg rounded = power + (f.rounder + f.bias);
    Reg negated = polynomial(
        power - (rounded - (f.rounder + f.bias)),
        {-0.00132669704, -0.00967545975, -0.0555074262, -0.240221218, -0.693146949, -1.00000007});
    far = multiplyAdd(negated, f.powerOfTwo(bitsOf(rounded)), 1);
  }
  return copySign(select(size > 1, far, multiplyAdd(size, near, size)), x);
}

} // namespace kina::kernel
