#include "core/Structured.h"
#include "core/build/ScalarFunctions.h"
#include "core/build/Threefry.h"
#include "import/common/Bessel.h"
#include "import/common/ErrorFunctions.h"
#include "import/common/Gamma.h"
#include "import/torch/lower/Primitive.h"

namespace kina::torch {
namespace {

/// The categories of dtype that an op takes, as a set.
enum Kinds : unsigned {
  kBoolean = 1,
  kInteger = 2,
  kFloat = 4,
  kComplex = 8,
  kBits = kBoolean | kInteger,
  kReal = kInteger | kFloat,
  kOrdered = kBoolean | kReal,
  kInexact = kFloat | kComplex,
  kNumber = kReal | kComplex,
  kAny = kBoolean | kNumber,
};

using scalar::byKind, scalar::plain;

/// Applies `body` to the first `count` operands. Numbers stay scalars, so that a size that passes
/// through arithmetic is still recognised.
Lowered map(Primitive &op, unsigned count, ElementFn body) {
  Builder &b = op.b;
  Values scalars, tensors;
  for (unsigned i = 0; i < count; ++i)
    if (!scalars.emplace_back(scalarAtHand(b, op[i])))
      tensors.push_back(op[i]);
  if (tensors.empty())
    return Values{b.toTensor(body(scalars))};
  auto element = [&](ValueRange elements) {
    auto next = elements.begin();
    for (Value &scalar : scalars)
      scalar = scalar ? scalar : *next++;
    return body(scalars);
  };
  FailureOr<Value> result = mapBroadcast(b, op.table, tensors, Stretching::OnlyStatic, element);
  KINA_TRY(result);
  return Values{*result};
}

void add(Lowerings &table, StringRef name, unsigned count, Kinds kinds, scalar::Function body) {
  table[("aten." + name).str()] = [=](Primitive &op) -> Lowered {
    Type dtype = op.dtype(0);
    if (!(kinds & 1U << unsigned(categoryOf(dtype))) || dtype.isFloat(8))
      return op.fail() << "does not take elements of type " << dtype;
    return map(op, count, [&](ValueRange x) { return body(op.b, x, op.sign()); });
  };
}

/// Selects give these two the slope of 0 at 0 that PyTorch gives them.
Value relu(Builder &b, ValueRange x, Sign sign) {
  Value zero = b.scalar(x[0].getType(), 0);
  return b.make<arith::SelectOp>(compareScalars(b, "LE", x[0], zero, sign), zero, x[0]);
}

Value magnitude(Builder &b, ValueRange x, Sign sign) {
  Value result = absolute(b, x, sign);
  if (!isa<FloatType>(x[0].getType()))
    return result;
  Value zero = b.scalar(x[0].getType(), 0);
  return b.make<arith::SelectOp>(compareScalars(b, "EQ", x[0], zero, sign), zero, result);
}

void addArithmetic(Lowerings &t) {
  add(t, "add.Tensor", 2, kAny, scalar::sum);
  add(t, "mul.Tensor", 2, kAny, scalar::product);
  add(t, "sub.Tensor", 2, kNumber, scalar::kDifference);
  add(t, "div.Tensor", 2, kInexact, byKind<arith::DivFOp, complex::DivOp>);
  add(t, "div.Tensor_mode", 2, kInteger, scalar::integerQuotient);
  add(t, "fmod.Tensor", 2, kReal, scalar::kRemainder);
  add(t, "pow.Tensor_Tensor", 2, kNumber, scalar::kPower);
  add(t, "neg", 1, kNumber, scalar::kNegation);
  add(t, "abs", 1, kNumber, magnitude);
  add(t, "maximum", 2, kOrdered, maximum);
  add(t, "minimum", 2, kOrdered, minimum);
  add(t, "relu", 1, kReal, relu);
  add(t, "eq.Tensor", 2, kAny, [](Builder &b, ValueRange x, Sign sign) {
    return compareScalars(b, "EQ", x[0], x[1], sign);
  });
  add(t, "lt.Tensor", 2, kOrdered, [](Builder &b, ValueRange x, Sign sign) {
    return compareScalars(b, "LT", x[0], x[1], sign);
  });
  add(t, "le.Tensor", 2, kOrdered, [](Builder &b, ValueRange x, Sign sign) {
    return compareScalars(b, "LE", x[0], x[1], sign);
  });
}

void addBitwise(Lowerings &t) {
  add(t, "bitwise_and.Tensor", 2, kBits, plain<arith::AndIOp>);
  add(t, "bitwise_or.Tensor", 2, kBits, plain<arith::OrIOp>);
  add(t, "bitwise_xor.Tensor", 2, kBits, plain<arith::XOrIOp>);
  add(t, "bitwise_not", 1, kBits, scalar::complement);
  add(t, "bitwise_left_shift.Tensor", 2, kInteger, scalar::shiftLeft);
  add(t, "bitwise_right_shift.Tensor", 2, kInteger, scalar::shiftRight);
  add(t, "where.self", 3, kBoolean,
      [](Builder &b, ValueRange x, Sign) { return b.make<arith::SelectOp>(x[0], x[1], x[2]); });
}

void addFunctions(Lowerings &t) {
  add(t, "atan2", 2, kFloat, byKind<math::Atan2Op>);
  add(t, "copysign.Tensor", 2, kFloat, byKind<math::CopySignOp>);
  const std::pair<StringRef, scalar::Function> inexact[] = {
      {"cos", byKind<math::CosOp, complex::CosOp>},
      {"exp", byKind<math::ExpOp, complex::ExpOp>},
      {"expm1", byKind<math::ExpM1Op, complex::Expm1Op>},
      {"log", byKind<math::LogOp, complex::LogOp>},
      {"log1p", byKind<math::Log1pOp, complex::Log1pOp>},
      {"rsqrt", byKind<math::RsqrtOp, complex::RsqrtOp>},
      {"sin", byKind<math::SinOp, complex::SinOp>},
      {"sqrt", byKind<math::SqrtOp, complex::SqrtOp>},
      {"tan", byKind<math::TanOp, complex::TanOp>},
      {"tanh", byKind<math::TanhOp, complex::TanhOp>},
  };
  const std::pair<StringRef, scalar::Function> real[] = {
      {"acos", plain<math::AcosOp>},   {"acosh", plain<math::AcoshOp>},
      {"asin", plain<math::AsinOp>},   {"asinh", plain<math::AsinhOp>},
      {"atan", plain<math::AtanOp>},   {"atanh", plain<math::AtanhOp>},
      {"ceil", plain<math::CeilOp>},   {"cosh", plain<math::CoshOp>},
      {"erf", plain<math::ErfOp>},     {"erfc", plain<math::ErfcOp>},
      {"floor", plain<math::FloorOp>}, {"log10", plain<math::Log10Op>},
      {"log2", plain<math::Log2Op>},   {"round", plain<math::RoundEvenOp>},
      {"sigmoid", scalar::logistic},   {"sinh", plain<math::SinhOp>},
      {"trunc", plain<math::TruncOp>},
  };
  for (auto [name, body] : inexact)
    add(t, name, 1, kInexact, body);
  for (auto [name, body] : real)
    add(t, name, 1, kFloat, body);
}

template <Number (*Function)(Number)>
Value inDouble(Builder &b, ValueRange x, Sign) {
  return Function(withExtraPrecision({b, x[0]})).to(x[0].getType()).value;
}

template <Number (*Function)(Number, int), int Order>
Number ofOrder(Number x) {
  return Function(x, Order);
}

/// Below zero, the terms up to the sign's change are the difference of two sums from the other
/// side: with `f = q - floor(q)`, they are `(-1)^s (zeta(s, 1 - f) - zeta(s, 1 - q))`.
Value hurwitzZeta(Builder &b, ValueRange x, Sign) {
  Number s = withExtraPrecision({b, x[0]}), q = withExtraPrecision({b, x[1]}), f = q - floor(q);
  Value isLow = q <= 0;
  Number above = zeta(s, where(isLow, f, q));
  Number below = zeta(s, 1 - f) - zeta(s, where(isLow, 1 - q, s.constant(1)));
  Number both = above + s.constant(-1).apply<math::PowFOp>(s) * below;
  Number result = where(isLow, where(equal(f, 0), INFINITY, both), above);
  return where(equal(s, 1), INFINITY, where(s < 1, NAN, result)).to(x[0].getType()).value;
}

void addSpecialFunctions(Lowerings &t) {
  const std::pair<StringRef, scalar::Function> functions[] = {
      {"lgamma", inDouble<logGamma>},
      {"digamma", inDouble<signedDigamma>},
      {"special_ndtri", inDouble<normalQuantile>},
      {"special_erfcx", inDouble<scaledErfc>},
      {"special_airy_ai", inDouble<airyAi>},
      {"special_i0e", inDouble<ofOrder<scaledBesselI, 0>>},
      {"special_i1e", inDouble<ofOrder<scaledBesselI, 1>>},
      {"special_bessel_j0", inDouble<ofOrder<besselJ, 0>>},
      {"special_bessel_j1", inDouble<ofOrder<besselJ, 1>>},
      {"special_bessel_y0", inDouble<ofOrder<besselY, 0>>},
      {"special_bessel_y1", inDouble<ofOrder<besselY, 1>>},
      {"special_scaled_modified_bessel_k0", inDouble<ofOrder<scaledBesselK, 0>>},
      {"special_scaled_modified_bessel_k1", inDouble<ofOrder<scaledBesselK, 1>>},
  };
  for (auto [name, body] : functions)
    add(t, name, 1, kFloat, body);
  add(t, "erfinv", 1, kFloat,
      [](Builder &b, ValueRange x, Sign) { return inverseErf({b, x[0]}).value; });
  add(t, "special_zeta", 2, kFloat, hurwitzZeta);
  add(t, "nextafter", 2, kFloat, scalar::nextAfter);
}

void addComplex(Lowerings &t) {
  add(t, "real", 1, kComplex,
      [](Builder &b, ValueRange x, Sign) { return b.make<complex::ReOp>(x[0]); });
  add(t, "imag", 1, kComplex,
      [](Builder &b, ValueRange x, Sign) { return b.make<complex::ImOp>(x[0]); });
  add(t, "complex", 2, kFloat, [](Builder &b, ValueRange x, Sign) {
    return b.make<complex::CreateOp>(ComplexType::get(x[0].getType()), x[0], x[1]);
  });
}

Lowered lowerConversion(Primitive &op) {
  Builder &b = op.b;
  Type dtype = op.resultDtype(), element = signless(dtype);
  // PyTorch takes a float to a narrow integer by way of a wider one, so 300.0 and -1.0 wrap.
  bool wraps = categoryOf(op.dtype(0)) == Category::Float &&
               categoryOf(dtype) == Category::Integer && dtype.getIntOrFloatBitWidth() < 32;
  return map(op, 1, [&](ValueRange x) {
    Value value = wraps ? convert(b, x[0], b.getI32Type()) : x[0];
    return convert(b, value, element, op.sign(), signOf(dtype));
  });
}

Lowered lowerBitcast(Primitive &op) {
  Type from = op.dtype(0), to = op.resultDtype();
  if (!from.isIntOrFloat() || !to.isIntOrFloat() ||
      from.getIntOrFloatBitWidth() != to.getIntOrFloatBitWidth())
    return op.fail() << "needs real types of one width";
  return map(op, 1, [&](ValueRange x) { return op.b.make<arith::BitcastOp>(signless(to), x[0]); });
}

/// Bytes whose values fit four bits. The tensor of i4 between lets the optimiser pack them so.
Lowered lowerFourBits(Primitive &op) {
  if (!op.dtype(0).isInteger(8))
    return op.fail() << "needs bytes";
  Builder &b = op.b;
  Value narrow = b.elementwise(
      op[0], [&](ValueRange x) { return b.make<arith::TruncIOp>(b.getI4Type(), x[0]); });
  return Values{convertElements(b, narrow, b.getI8Type(), op.sign(), op.sign())};
}

/// A float clamped to constant bounds, and then truncated to the result's dtype. NaN gives the
/// lower bound. Unlike a clamp and a conversion, which each guard against it, this takes three
/// instructions.
Lowered lowerSaturate(Primitive &op) {
  Builder &b = op.b;
  Type real = op.dtype(0), dtype = op.resultDtype();
  int64_t low = op.integer(1), high = op.integer(2);
  if (!(real.isF32() || real.isF64()) || !dtype.isInteger(8) || !llvm::isInt<24>(low) ||
      !llvm::isInt<24>(high))
    return op.fail() << "needs floats, small bounds, and a dtype of 8 bits";
  return map(op, 1, [&](ValueRange x) {
    Value value = x[0];
    for (auto [direction, limit] : {std::pair("GT", low), {"LT", high}}) {
      Value bound = b.scalar(real, double(limit));
      value = b.make<arith::SelectOp>(compareScalars(b, direction, value, bound, Sign::Signed),
                                      value, bound);
    }
    return convert(b, b.make<arith::FPToSIOp>(b.getI32Type(), value), signless(dtype));
  });
}

/// 64 random bits from each key and counter, which are si64.
Lowered lowerThreefry(Primitive &op) {
  Builder &b = op.b;
  return map(op, 2, [&](ValueRange x) {
    Values key = splitWords(b, x[0]), words = threefry2x32(b, key, splitWords(b, x[1]));
    return joinWords(b, words[0], words[1]);
  });
}

/// A custom gradient that gives its first input. That is detached, so the cotangent that both
/// inputs get reaches only the second.
Lowered lowerWithGradientOf(Primitive &op) {
  Builder &b = op.b;
  Values inputs = {op[0], op[1]};
  KINA_TRY(op.table.unify(inputs, "a gradient must have its value's shape"));
  Type type = inputs[0].getType();
  auto custom = CustomGradientOp::create(b, type, inputs);
  buildRegion(b, custom.getBody(), {type, type}, [](ValueRange x) { return Values{x[0]}; });
  buildRegion(b, custom.getRule(), {type, type, type, type},
              [](ValueRange x) { return Values{x[3], x[3]}; });
  return Values{op.table.record(custom.getResult(0), op.table.sizes(inputs[0]))};
}

} // namespace

void addElementwiseLowerings(Lowerings &table) {
  addArithmetic(table);
  addBitwise(table);
  addFunctions(table);
  addSpecialFunctions(table);
  addComplex(table);
  table["aten.to.dtype"] = lowerConversion;
  table["kina.four_bits"] = lowerFourBits;
  table["kina.saturate"] = lowerSaturate;
  table["kina.threefry"] = lowerThreefry;
  table["aten.view.dtype"] = lowerBitcast;
  table["kina.with_gradient_of"] = lowerWithGradientOf;
  table["aten.detach"] = [](Primitive &op) -> Lowered {
    Value same = StopGradientOp::create(op.b, op[0].getType(), op[0]);
    return Values{op.table.record(same, op.table.sizes(op[0]))};
  };
}

} // namespace kina::torch
