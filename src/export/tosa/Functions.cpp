// Functions of floats. Those that TOSA lacks are composed of those that it has, in f32.
#include "export/tosa/TorchOp.h"

#include <cfloat>
#include <cmath>
#include <numbers>

namespace kina::to_tosa {

using std::numbers::ln2;
using std::numbers::pi;

static Node squareRoot(Node x) { return x.apply("rsqrt").apply("reciprocal"); }

/// The reciprocal tells -0 from 0.
static Node isNegative(Node x) { return (x < 0) | (x.apply("reciprocal") < 0); }

static Node withSignOf(Node magnitude, Node x) {
  return select(isNegative(x), -magnitude, magnitude);
}

/// The quotient undoes the rounding of `1 + x`.
static Node logOnePlus(Node x) {
  Node sum = x + 1, logarithm = sum.apply("log");
  return select(sum == 1, x, select(x.apply("abs") < 0.5, logarithm * (x / (sum - 1)), logarithm));
}

static Node expMinusOne(Node x) { return (x * 0.5).apply("tanh") * (x.apply("exp") + 1); }

/// In two factors, because `exp(x)` overflows before its half does.
static Node hyperbolicCosine(Node x) {
  Node magnitude = x.apply("abs"), root = (magnitude * 0.5).apply("exp");
  return root * 0.5 * root + (-magnitude).apply("exp") * 0.5;
}

/// Beyond this, `x * x + 1` is `x * x` in f32.
constexpr double kLarge = 0x1p13;

static Node inverseHyperbolicSine(Node x) {
  Node magnitude = x.apply("abs"), square = x * x;
  Node small = logOnePlus(magnitude + square / (squareRoot(square + 1) + 1));
  return withSignOf(select(magnitude > kLarge, magnitude.apply("log") + ln2, small), x);
}

static Node inverseHyperbolicCosine(Node x) {
  Node excess = x - 1, small = logOnePlus(excess + squareRoot(excess) * squareRoot(x + 1));
  return select(x > kLarge, x.apply("log") + ln2, small);
}

static Node inverseHyperbolicTangent(Node x) { return (logOnePlus(x) - logOnePlus(-x)) * 0.5; }

/// For `t` in [0, 1]. The guess is within 0.005, and adding the tangent of its error cubes that.
static Node smallArcTangent(Node t) {
  Node guess = t / (t * t * 0.28 + 1), sine = guess.apply("sin"), cosine = guess.apply("cos");
  return guess + (t * cosine - sine) / (cosine + t * sine);
}

static Node angle(Node y, Node x) {
  Node across = x.apply("abs"), up = y.apply("abs");
  Node low = across.apply("minimum", up), high = across.apply("maximum", up);
  Node slope = select(high == 0, high, select(low == high, x.like(1), low / high));
  Node acute = smallArcTangent(slope);
  acute = select(up > across, pi / 2 - acute, acute);
  return withSignOf(select(isNegative(x), pi - acute, acute), y);
}

/// The other leg of a right triangle whose hypotenuse is 1.
static Node otherLeg(Node x) { return squareRoot((1 - x) * (x + 1)); }

/// `1 - erf(x)` would lose the tail. For z >= 0 it is exp(-z^2) t p(t - 1/2), with t = 2 / (2 + z),
/// where p is a Chebyshev fit that is within 5e-8 up to z = 11. Beyond that the result is 0 in f32.
static Node complementaryError(Node x) {
  constexpr double kFit[] = {0.0141066127, -0.0683267489, 0.0454546064, 0.0976584405, -0.102823168,
                             -0.172055125, 0.145736769,   0.558944106,  0.687161028,  0.510791361};
  Node z = x.apply("abs").apply("minimum", x.like(11));
  Node t = (z * 0.5 + 1).apply("reciprocal"), centred = t - 0.5, fit = x.like(0);
  for (double coefficient : kFit)
    fit = fit * centred + coefficient;
  // `exp` would magnify the rounding of z^2, so a short part of z is squared exactly.
  Node head = (z * 64).apply("floor") * 0x1p-6;
  Node tail = t * fit * ((head - z) * (head + z)).apply("exp") * (-(head * head)).apply("exp");
  return select(x < 0, 2 - tail, tail);
}

static Node roundToEven(Node x) {
  Node below = x.apply("floor"), fraction = x - below, half = below * 0.5;
  Node goesUp = (fraction > 0.5) | ((fraction == 0.5) & (half > half.apply("floor")));
  return select(goesUp, x.apply("ceil"), below);
}

/// Exact at each whole power of the base from `leastExponent` on, and never past one nearby.
static Node logarithm(Node x, double base, double leastExponent) {
  Node rough = x.apply("log") * (1 / std::log(base));
  Node whole = (rough + 0.5).apply("floor").apply("maximum", x.like(leastExponent));
  Node power = x.like(base).apply("pow", whole);
  return select(x == power, whole,
                select(x > power, rough.apply("maximum", whole), rough.apply("minimum", whole)));
}

void addFunctionRules(Rules &rules) {
  for (StringRef name :
       {"ceil", "cos", "erf", "exp", "floor", "log", "rsqrt", "sigmoid", "sin", "tanh"})
    rules[name] = {"f", [](TorchOp &op) { return op.yield(op.tensor(0).apply(op.name)); }};
  auto composed = [&](StringRef name, Node (*function)(Node)) {
    rules[name] = {"f", [=](TorchOp &op) { return op.yield(function(op.precise(0))); }};
  };
  composed("acos", [](Node x) { return angle(otherLeg(x), x); });
  composed("acosh", inverseHyperbolicCosine);
  composed("asin", [](Node x) { return angle(x, otherLeg(x)); });
  composed("asinh", inverseHyperbolicSine);
  composed("atan", [](Node x) { return angle(x, x.like(1)); });
  composed("atanh", inverseHyperbolicTangent);
  composed("cosh", hyperbolicCosine);
  composed("erfc", complementaryError);
  composed("expm1", expMinusOne);
  composed("log10", [](Node x) { return logarithm(x, 10, FLT_MIN_10_EXP); });
  composed("log1p", logOnePlus);
  composed("log2", [](Node x) { return logarithm(x, 2, FLT_MIN_EXP - FLT_MANT_DIG); });
  composed("round", roundToEven);
  composed("sinh", [](Node x) { return x.apply("tanh") * hyperbolicCosine(x); });
  composed("tan", [](Node x) { return x.apply("sin") / x.apply("cos"); });
  composed("trunc", truncate);
  rules["copysign.Tensor"] = {"ff", [](TorchOp &op) {
                                Node magnitude = op.precise(0).apply("abs");
                                return op.yield(withSignOf(magnitude, op.precise(1)));
                              }};
  rules["atan2"] = {"ff", [](TorchOp &op) {
                      Node y = op.precise(0);
                      return op.yield(angle(y, op.precise(1)));
                    }};
}

} // namespace kina::to_tosa
