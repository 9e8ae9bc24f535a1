#include "import/common/Gamma.h"

#include <cmath>

namespace kina {

// The polynomials are Chebyshev fits, good to a quarter of an ULP of f64. Each function has one
// near its zeros and a series in 1 / z for large z, and the recurrence in z fills the gap. Every
// part is given only arguments of its own range, so that none spoils a derivative with a NaN.

/// From here on, the series in 1 / z are used.
constexpr int kLarge = 8;

static Value isPole(Number x) { return x.b->make<arith::AndIOp>(x <= 0, equal(x, floor(x))); }

/// The distance from the nearest integer, which is exact.
static Number offsetOf(Number x) { return x - x.apply<math::RoundEvenOp>(); }

/// For z above -1/2.
static Number logGammaDirectly(Number z) {
  Value isSmall = z < kLarge - 0.5;
  Number small = where(isSmall, z, z.constant(2)), large = where(isSmall, kLarge, z);
  Number nearest = small.apply<math::RoundEvenOp>(), t = small - nearest;
  Number aroundTwo =
      t * polynomial(t, {2.7475390051909663e-07, -5.811277768921246e-07, 9.242852225162277e-07,
                         -1.9743106888421067e-06, 4.3828545383846665e-06, -9.45628851510172e-06,
                         2.050601970174762e-05, -4.4923727564247656e-05, 9.945761692157133e-05,
                         -0.00022315497746292723, 0.0005096695196526673, -0.0011927539009983087,
                         0.002890510330865901, -0.007385551028935545, 0.02058080842778338,
                         -0.06735230105319563, 0.3224670334241132, 0.42278433509846713});
  // gamma(z) is gamma(2 + t) times these factors, or below 2 is it divided by them.
  Value isLow = nearest < 2;
  Number factors =
      where(isLow, where(nearest < 1, abs(small * small + small), small), z.constant(1));
  for (int k = 2; k < kLarge - 1; ++k)
    factors = where(nearest <= k, factors, factors * (t + k));
  Number logarithm = log(where(isSmall, factors, large)), inverse = 1 / large;
  Number series =
      inverse * polynomial(inverse * inverse,
                           {-0.001619761966171458, 0.0008360446259790107, -0.0005951864082362102,
                            0.0007936505797841734, -0.002777777777452228, 0.08333333333333326});
  Number stirling = (large - 0.5) * (logarithm - 1) + (series + 0.41893853320467274);
  return where(isSmall, aroundTwo + where(isLow, -logarithm, logarithm), stirling);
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
  constexpr double kZero = 1.4616321449683622, kRestOfZero = 9.549995429965697e-17;
  Value isSmall = z < kLarge;
  Number small = where(isSmall, z, z.constant(1)), large = where(isSmall, kLarge, z);
  Number whole = floor(small), t = small - whole;
  Number aroundZero =
      (t - (kZero - 1) - kRestOfZero) *
      polynomial(t - 0.5, {-0.00017312261802727394, 0.00025968482126430747, -0.00015148586836773365,
                           0.0002272331660987376,   -0.0004821990530566789, 0.0007233266279287554,
                           -0.0010376374098418604,  0.0015566317474486838,  -0.002345267632540769,
                           0.003519006401502276,    -0.005279964873257405,  0.007926944646403797,
                           -0.011908218001568644,   0.0179072524394512,     -0.02697579675613825,
                           0.04076083381242074,     -0.061922133273064534,  0.09498872445494122,
                           -0.14840492305390884,    0.2405424842407742,     -0.4236274212814605,
                           0.951055876031833});
  // digamma(z) is digamma(1 + t) plus some reciprocals, which are added as one fraction.
  Value isLow = whole < 1;
  Number above = where(isLow, -1, z.constant(0)), below = where(isLow, small, z.constant(1));
  for (int k = 1; k < kLarge - 1; ++k) {
    above = where(whole <= k, above, above * (t + k) + below);
    below = where(whole <= k, below, below * (t + k));
  }
  Number quotient = where(isSmall, above, z.constant(1)) / where(isSmall, below, large);
  Number inverse = where(isSmall, 0, quotient);
  Number series = polynomial(inverse * inverse,
                             {-0.017711160221389632, 0.0075190882223774924, -0.004166217650565792,
                              0.0039682523428407205, -0.008333333331168556, 0.08333333333333287});
  return where(isSmall, aroundZero + quotient, log(large) - inverse * (inverse * series + 0.5));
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
