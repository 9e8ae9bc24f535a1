// The element-wise ops that no single op of core IR computes, most of them CHLO's.
#include "core/build/Complex.h"
#include "core/build/ScalarFunctions.h"
#include "import/common/Bessel.h"
#include "import/common/ErrorFunctions.h"
#include "import/common/Gamma.h"
#include "import/stablehlo/Elementwise.h"

#include <numbers>

namespace kina::hlo {

using std::numbers::pi;

static Number besselI1e(Number x) { return scaledBesselI(x, 1); }

// Complex functions. The inverse ones are Kahan's, from "Branch cuts for complex elementary
// functions".

static Complex root(Number re, Number im) { return Complex{re, im}.apply<complex::SqrtOp>(); }

namespace {

/// Far out, an inverse sine or cosine is a logarithm. So an argument that would overflow the
/// formulas is shrunk, and the logarithm of the factor added afterwards.
struct Shrunk {
  static Shrunk of(Complex z) {
    Number extent = z.extent();
    double largest = largestLike(extent);
    // Beside an infinite part, a finite one counts for nothing but its sign.
    Number factor = where(equal(extent, INFINITY), 0, extent.constant(0.25));
    auto shrink = [&](Number x) {
      return where(equal(abs(x), INFINITY), x.constant(largest / 4).apply<math::CopySignOp>(x),
                   x * factor);
    };
    Value isSafe = extent < largest / 4;
    Number lost = where(equal(extent, INFINITY), INFINITY, extent.constant(std::log(4)));
    return {where(isSafe, z, {shrink(z.re), shrink(z.im)}), where(isSafe, 0, lost)};
  }
  Number asinh(Number x) const {
    return x.apply<math::AsinhOp>() + lost.apply<math::CopySignOp>(x);
  }

  Complex z;
  Number lost;
};

} // namespace

static Complex complexAsin(Complex argument) {
  Shrunk shrunk = Shrunk::of(argument);
  Complex z = shrunk.z, s = root(1 - z.re, -z.im), t = root(z.re + 1, z.im);
  return {z.re.apply<math::Atan2Op>(s.re * t.re - s.im * t.im),
          shrunk.asinh(s.re * t.im - s.im * t.re)};
}

static Complex complexAcos(Complex argument) {
  Shrunk shrunk = Shrunk::of(argument);
  Complex z = shrunk.z, s = root(1 - z.re, -z.im), t = root(z.re + 1, z.im);
  return {s.re.apply<math::Atan2Op>(t.re) * 2, shrunk.asinh(t.re * s.im - t.im * s.re)};
}

static Complex complexAcosh(Complex argument) {
  Shrunk shrunk = Shrunk::of(argument);
  Complex z = shrunk.z, s = root(z.re - 1, z.im), t = root(z.re + 1, z.im);
  return {shrunk.asinh(s.re * t.re + s.im * t.im), s.im.apply<math::Atan2Op>(t.re) * 2};
}

/// (log1p(z) - log1p(-z)) / 2. Far out the logarithms cancel, so it is atanh(1 / z) +- i pi / 2.
static Complex complexAtanh(Complex z) {
  Value isNear = z.extent() < 2;
  Complex one{z.re.constant(1), z.re.constant(0)};
  Complex w = where(isNear, z, one.apply<complex::DivOp>(where(isNear, one, z)));
  Complex s = w.apply<complex::Log1pOp>(), t = Complex{-w.re, -w.im}.apply<complex::Log1pOp>();
  Number turn = where(isNear, 0, z.im.constant(pi / 2)).apply<math::CopySignOp>(z.im);
  return {(s.re - t.re) * 0.5, (s.im - t.im) * 0.5 + turn};
}

static Complex complexAsinh(Complex z) { return complexAsin(z.timesI()).overI(); }
static Complex complexAtan(Complex z) { return complexAtanh(z.timesI()).overI(); }
static Complex hyperbolicSine(Complex z) { return z.timesI().apply<complex::SinOp>().overI(); }
static Complex hyperbolicCosine(Complex z) { return z.timesI().apply<complex::CosOp>(); }

static Complex complexExp2(Complex z) {
  return z.scaled(z.re.constant(std::numbers::ln2)).apply<complex::ExpOp>();
}

static Complex complexLog2(Complex z) {
  return z.apply<complex::LogOp>().scaled(z.re.constant(std::numbers::log2e));
}

static Complex complexCbrt(Complex z) {
  Number length{*z.re.b, complex::AbsOp::create(*z.re.b, z.re.value.getType(), z.value())};
  Number radius = length.apply<math::CbrtOp>(), angle = z.im.apply<math::Atan2Op>(z.re) * (1. / 3);
  return {radius * angle.apply<math::CosOp>(), radius * angle.apply<math::SinOp>()};
}

template <typename FloatOp>
static Rule realOrComplex(Complex (*onComplex)(Complex)) {
  return elementwiseRule(1, kInexact, [=](Builder &b, ValueRange x, Sign) -> Value {
    if (isa<FloatType>(x[0].getType()))
      return FloatOp::create(b, x[0]);
    return onComplex(Complex::of(b, x[0])).value();
  });
}

static Value logistic(Builder &b, ValueRange x, Sign sign) {
  Type type = x[0].getType();
  if (isa<FloatType>(type))
    return scalar::logistic(b, x, sign);
  Value one = b.scalar(type, 1);
  Value power = complex::ExpOp::create(b, complex::NegOp::create(b, x[0]));
  return complex::DivOp::create(b, one, b.add(power, one));
}

/// The upper half of the full product.
static Value multiplyHigh(Builder &b, ValueRange x, Sign sign) {
  Type type = x[0].getType(), i64 = b.getI64Type();
  auto shift = [&](Value value, int64_t amount) {
    return guardedShiftRight(b, value, b.integer(i64, amount), sign);
  };
  Value left = convert(b, x[0], i64, sign), right = convert(b, x[1], i64, sign);
  if (!type.isIndex() && type != i64)
    return convert(b, shift(b.multiply(left, right), type.getIntOrFloatBitWidth()), type);
  auto low = [&](Value value) { return b.make<arith::AndIOp>(value, b.integer(i64, UINT32_MAX)); };
  Value leftHigh = shift(left, 32), rightHigh = shift(right, 32);
  Value carry = b.make<arith::ShRUIOp>(b.multiply(low(left), low(right)), b.integer(i64, 32));
  Value first = b.add(b.multiply(leftHigh, low(right)), carry);
  Value second = b.add(b.multiply(low(left), rightHigh), low(first));
  Value high = b.add(b.multiply(leftHigh, rightHigh), b.add(shift(first, 32), shift(second, 32)));
  return convert(b, high, type);
}

static Rule inDouble(Number (*function)(Number)) {
  return elementwiseRule(1, kFloat, [=](Builder &b, ValueRange x, Sign) {
    return function(withExtraPrecision({b, x[0]})).to(x[0].getType()).value;
  });
}

static Rule inDouble(Number (*function)(Number, Number)) {
  return elementwiseRule(2, kFloat, [=](Builder &b, ValueRange x, Sign) {
    Number first = withExtraPrecision({b, x[0]}), second = withExtraPrecision({b, x[1]});
    return function(first, second).to(x[0].getType()).value;
  });
}

static Rule predicate(Value (*test)(Number)) {
  return elementwiseRule(1, kFloat,
                         [=](Builder &b, ValueRange x, Sign) { return test({b, x[0]}); });
}

void addSpecialFunctionRules(Rules &rules) {
  auto erfInv = [](Builder &b, ValueRange x, Sign) {
    Type type = x[0].getType();
    return inverseErf(Number{b, x[0]}.to(accumulatorType(type))).to(type).value;
  };
  auto conjugate = [](Builder &b, ValueRange x, Sign) {
    return isa<ComplexType>(x[0].getType()) ? b.make<complex::ConjOp>(x[0]) : x[0];
  };
  auto square = [](Builder &b, ValueRange x, Sign) { return b.multiply(x[0], x[0]); };
  rules.insert({
      {"cbrt", realOrComplex<math::CbrtOp>(complexCbrt)},
      {"exp2", realOrComplex<math::Exp2Op>(complexExp2)},
      {"fma", elementwiseRule(3, kFloat, scalar::plain<math::FmaOp>)},
      {"log2", realOrComplex<math::Log2Op>(complexLog2)},
      {"is_finite", predicate([](Number x) { return abs(x) < INFINITY; })},
      {"logistic", elementwiseRule(1, kInexact, logistic)},
      {"chlo.acos", realOrComplex<math::AcosOp>(complexAcos)},
      {"chlo.acosh", realOrComplex<math::AcoshOp>(complexAcosh)},
      {"chlo.asin", realOrComplex<math::AsinOp>(complexAsin)},
      {"chlo.asinh", realOrComplex<math::AsinhOp>(complexAsinh)},
      {"chlo.atan", realOrComplex<math::AtanOp>(complexAtan)},
      {"chlo.atanh", realOrComplex<math::AtanhOp>(complexAtanh)},
      {"chlo.bessel_i1e", inDouble(besselI1e)},
      {"chlo.conj", elementwiseRule(1, kInexact, conjugate)},
      {"chlo.cosh", realOrComplex<math::CoshOp>(hyperbolicCosine)},
      {"chlo.digamma", inDouble(digamma)},
      {"chlo.erf_inv", elementwiseRule(1, kFloat, erfInv)},
      {"chlo.is_inf", predicate([](Number x) { return equal(abs(x), INFINITY); })},
      {"chlo.is_neg_inf", predicate([](Number x) { return equal(x, -INFINITY); })},
      {"chlo.is_pos_inf", predicate([](Number x) { return equal(x, INFINITY); })},
      {"chlo.lgamma", inDouble(logGamma)},
      {"chlo.mulhi", elementwiseRule(2, kInteger, multiplyHigh)},
      {"chlo.next_after", elementwiseRule(2, kComputedFloat, scalar::nextAfter)},
      {"chlo.polygamma", inDouble(polygamma)},
      {"chlo.sinh", realOrComplex<math::SinhOp>(hyperbolicSine)},
      {"chlo.square", elementwiseRule(1, kNumber, square)},
      {"chlo.zeta", inDouble(zeta)},
      {"@cpu_digamma_ffi", inDouble(signedDigamma)},
      {"@cpu_lgamma_ffi", inDouble(logGamma)},
  });
  for (StringRef name : {"next_after", "polygamma", "zeta"})
    rules.insert({("chlo.broadcast_" + name).str(), Rule(rules.at(("chlo." + name).str()))});
}

} // namespace kina::hlo
