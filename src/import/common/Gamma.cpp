#include "import/common/Gamma.h"

#include <cmath>
#include <numbers>

namespace kina {

// Each function has a series in 1 / z for large z. Below that it is a factor that holds its zeros,
// over a divisor that is nearly a line; only the divisor's small bend is fitted, so its roundings
// count for little. Every part is given only arguments of its own range, so that none spoils a
// derivative with a NaN.

/// From here on, the series in 1 / z are used.
constexpr int kLarge = 8;

static Value isPole(Number x) { return x.b->make<arith::AndIOp>(x <= 0, equal(x, floor(x))); }

/// The distance from the nearest integer, which is exact.
static Number offsetOf(Number x) { return x - x.apply<math::RoundEvenOp>(); }

static Number fused(Number left, Number right, Number addend) {
  return left.with(math::FmaOp::create(*left.b, left, right, addend));
}

namespace {

/// A number as a sum of two, of which the second is far smaller.
struct Pair {
  Number high, low;
};

/// A function's argument, in each of its ranges.
struct Ranges {
  explicit Ranges(Number z)
      : isSmall(z < kLarge), isLow(z < 0.5), large(where(isSmall, kLarge, z)),
        small(where(isSmall, z, z.constant(1))), y(where(isLow, small + 1, small)),
        overOne(where(isLow, small, small - 1)) {}

  Value isSmall, isLow;
  Number large, small;
  /// The small argument, after one step of the recurrence if it is low; and y - 1, which is exact.
  Number y, overOne;
};

/// start + restOfStart + (y - 1) (3/8 + above(y) / below(y)), for y from 1/2 to `kLarge`.
struct BentLine {
  /// The first has few bits.
  double start, restOfStart;
  ArrayRef<double> above, below;
};

} // namespace

/// Exact, if `coarse` is the larger, or has no bit below the other's last.
static Pair exactSum(Number coarse, Number fine) {
  Number sum = coarse + fine;
  return {sum, coarse - sum + fine};
}

static Number divide(Pair dividend, const BentLine &line, const Ranges &at) {
  Number a = at.overOne, slope = a.constant(0.375), start = a.constant(line.start);
  Number straight = fused(a, slope, start);
  Number bend = a * (polynomial(at.y, line.above) / polynomial(at.y, line.below)) +
                (fused(a, slope, start - straight) + line.restOfStart);
  Pair divisor = exactSum(straight, bend);
  Number inverse = 1 / divisor.high, rough = dividend.high * inverse;
  return rough +
         (fused(-rough, divisor.high, dividend.high) + (dividend.low - rough * divisor.low)) *
             inverse;
}

/// For z above -1/2.
static Number logGammaDirectly(Number z) {
  constexpr double kAbove[] = {-0.0016270889619156392, -0.09156805527878448, -0.26599022395428223,
                               25.34461232872762,      283.07200394352486,   1093.9648723907098,
                               1811.363383014376,      1323.8001998919449,   401.82409472448825,
                               42.681379509786275,     1.0052869955696522};
  constexpr double kBelow[] = {-4.8169151001130515e-06, 0.008698865023568812, 0.9761541813142336,
                               28.610304215823827,      323.758685905823,     1640.7150393341858,
                               3965.80230908691,        4635.445957386874,    2545.093797787978,
                               605.4219045826331,       51.93195782697654,    1};
  Ranges at(z);
  // (y - 1) (y - 2).
  Pair overTwo = exactSum(z.constant(-1), at.overOne);
  Number zeros = at.overOne * overTwo.high;
  Number ofY = divide({zeros, fused(at.overOne, overTwo.high, -zeros) + at.overOne * overTwo.low},
                      {1.75, -0.017545285399366527, kAbove, kBelow}, at);

  // The scales keep the logarithm's error well below that of the sum that it enters.
  Number logarithm = log(where(at.isLow, abs(at.small * 2), at.large * (1. / kLarge)));
  Number low = ofY + 2.3190468138462996e-17 + std::numbers::ln2 - logarithm;

  // log(z) - 1, as a pair. Either term may be the larger.
  constexpr double kLogOfScale = 1.079441541679836, kRestOfLog = -4.1450898047126664e-17;
  Number rate = logarithm + kLogOfScale, added = rate - logarithm;
  Number restOfRate = (logarithm - (rate - added)) + (kLogOfScale - added) + kRestOfLog;
  Number inverse = 1 / at.large;
  Number series =
      inverse * polynomial(inverse * inverse,
                           {-0.001619761966171458, 0.0008360446259790107, -0.0005951864082362102,
                            0.0007936505797841734, -0.002777777777452228, 0.08333333333333326});
  Number stirling =
      fused(at.large, rate, at.large * restOfRate + (series + 0.41893853320467274 - rate * 0.5));
  return where(at.isLow, low, where(at.isSmall, ofY, stirling));
}

/// gamma(x) gamma(-x) is -pi / (x sin(pi x)).
Number logGamma(Number x) {
  Value reflects = x <= -0.5;
  Number direct = logGammaDirectly(where(reflects, -x, x));
  Number negative = where(reflects, x, x.constant(-0.5)), r = offsetOf(negative);
  Number sineOverPi =
      r * polynomial(r * r, {2.4502943624559793e-07, -6.972099660851199e-06, 0.0001484278414189103,
                             -0.0023460808954639607, 0.02614784780555096, -0.19075182412149616,
                             0.8117424252833393, -1.6449340668482264, 1.0});
  Number reflected = -log(abs(negative * sineOverPi)) - direct;
  return where(equal(abs(x), INFINITY), INFINITY, where(reflects, reflected, direct));
}

/// For a positive z.
static Number digammaDirectly(Number z) {
  constexpr double kAbove[] = {
      -4.634134143757507e-08, -7.93029382504878e-06, -0.0002904331150085583,
      -0.003214090970903067,  -0.005032319295322603, 0.09223158276583848,
      0.48458039929331587,    0.8182511902760742,    0.4247567859206616};
  constexpr double kBelow[] = {
      1.9878193731346034e-07, 4.5705152282519985e-05, 0.0024061778026207357,
      0.047292201982686,      0.4192823125517183,     1.8086946070157734,
      3.788472390572604,      3.484644854653832,      1};
  constexpr double kZeroOverOne = 0.46163214496836236, kRestOfZero = -1.5522348162858677e-17;
  Ranges at(z);
  Pair fromZero = exactSum(at.overOne, z.constant(-kZeroOverOne));
  Number ofY = divide(exactSum(fromZero.high, fromZero.low - kRestOfZero),
                      {0.75, 0.04975678596164244, kAbove, kBelow}, at);
  Number reciprocal = 1 / where(at.isLow, at.small, at.large),
         inverse = where(at.isLow, 0, reciprocal);
  Number series = polynomial(inverse * inverse,
                             {-0.017711160221389632, 0.0075190882223774924, -0.004166217650565792,
                              0.0039682523428407205, -0.008333333331168556, 0.08333333333333287});
  Number large = log(at.large) - inverse * (inverse * series + 0.5);
  return where(at.isLow, ofY - reciprocal, where(at.isSmall, ofY, large));
}

/// digamma(1 - x) - digamma(x) is pi cot(pi x).
Number digamma(Number x) {
  Value reflects = x < 0;
  Number direct = digammaDirectly(where(reflects, 1 - x, x));
  Number r = where(reflects, offsetOf(x), x.constant(0.5));
  Number cotangent =
      1 / r + r * polynomial(r * r, {-16.01044155535023, 14.009136351899743, -11.319882534156253,
                                     1.3837148002892414, -2.83045970279649, -1.856986906234005,
                                     -2.01754827807092, -1.9984989923885619, -2.000216397061563,
                                     -2.0004882445092558, -2.0019892571205644, -2.008154710650887,
                                     -2.0346861239837795, -2.1646464674222266, -3.289868133696453});
  return where(isPole(x), NAN, where(reflects, direct - cotangent, direct));
}

Number signedDigamma(Number x) {
  Value isZero = equal(x, 0);
  return where(isZero, x.constant(INFINITY).apply<math::CopySignOp>(-x), digamma(x));
}

// By the Euler-Maclaurin formula.
Number zeta(Number s, Number q) {
  constexpr int kDirectTerms = 12;
  constexpr double kBernoulli[] = {1. / 6,        -1. / 30, 1. / 42,      -1. / 30,    5. / 66,
                                   -691. / 2730., 7. / 6,   -3617. / 510, 43867. / 798};
  Number sum = s.constant(0), exponent = -s;
  for (int k = 0; k < kDirectTerms; ++k)
    sum = sum + (q + k).apply<math::PowFOp>(exponent);
  Number a = q + kDirectTerms, tail = a / (s - 1) + 0.5, factor = s / a * 0.5;
  for (auto [k, bernoulli] : llvm::enumerate(kBernoulli)) {
    tail = tail + factor * bernoulli;
    double n = 2.0 * k;
    factor = factor * (s + (n + 1)) * (s + (n + 2)) / (a * a * ((n + 3) * (n + 4)));
  }
  Number power = a.apply<math::PowFOp>(exponent);
  sum = where(equal(power, 0), sum, sum + power * tail);
  Number atPole = where(equal(s * 0.5, floor(s * 0.5)), INFINITY, s.constant(NAN));
  sum = where(isPole(q), atPole, sum);
  return where(equal(s, 1), INFINITY, where(s < 1, NAN, sum));
}

Number polygamma(Number n, Number x) {
  Number sign = (n - floor(n * 0.5) * 2) * 2 - 1;
  Number result = where(equal(n, 0), digamma(x), sign * exp(logGamma(n + 1)) * zeta(n + 1, x));
  return where(equal(abs(n), floor(n)), result, n.constant(NAN));
}

} // namespace kina
