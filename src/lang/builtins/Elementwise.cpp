// Operators and element-wise functions. Constants go through the same scalar code as tensors, in
// F64 or I64, and MLIR's folders give their values.

#include "core/build/Broadcast.h"
#include "core/build/ScalarFunctions.h"
#include "lang/builtins/Builtins.h"

#include <cmath>

namespace kina::lang {
namespace {

using scalar::plain;

enum class Domain { Floats, Numbers, Integers, Bits, Bools, Any };

struct Primitive {
  StringRef name;
  unsigned arity;
  Domain domain;
  scalar::Function emit;
  bool givesBool = false;
};

template <typename FloatOp, scalar::Function OnIntegers>
Value folded(Builder &b, ValueRange x, Sign sign) {
  return (isa<FloatType>(x[0].getType()) ? plain<FloatOp> : OnIntegers)(b, x, sign);
}

template <char First, char Second>
Value compare(Builder &b, ValueRange x, Sign sign) {
  return compareScalars(b, std::string{First, Second}, x[0], x[1], sign);
}

Value like(Builder &b, Value value, double number) { return b.scalar(value.getType(), number); }

Value select(Builder &b, ValueRange x, Sign) { return b.make<arith::SelectOp>(x[0], x[1], x[2]); }

Value signum(Builder &b, ValueRange x, Sign sign) {
  Value zero = like(b, x[0], 0);
  auto choose = [&](StringRef direction, Value value, Value otherwise) {
    return select(b, {compareScalars(b, direction, x[0], zero, sign), value, otherwise}, sign);
  };
  // A NaN stays, and a zero is replaced so that its slope is 0.
  Value rest = choose("NE", x[0], zero);
  rest = choose("LT", like(b, x[0], -1), rest);
  return choose("GT", like(b, x[0], 1), rest);
}

/// Whether a division that left `remainder` rounded up, towards zero.
Value roundedUp(Builder &b, Value remainder, Value divisor) {
  Value zero = like(b, divisor, 0);
  auto crosses = [&](Value negative, Value positive) {
    Value isNegative = compareScalars(b, "LT", negative, zero, Sign::Signed);
    return b.make<arith::AndIOp>(isNegative, compareScalars(b, "GT", positive, zero, Sign::Signed));
  };
  Value first = crosses(remainder, divisor);
  return b.make<arith::OrIOp>(first, crosses(divisor, remainder));
}

Value divide(Builder &b, ValueRange x, Sign sign) {
  Value quotient = folded<arith::DivFOp, scalar::integerQuotient>(b, x, sign);
  if (isa<FloatType>(quotient.getType()) || sign == Sign::Unsigned)
    return quotient;
  Value isHigh = roundedUp(b, guardedRemainder(b, x[0], x[1], sign), x[1]);
  return b.make<arith::SubIOp>(quotient, b.make<arith::ExtUIOp>(quotient.getType(), isHigh));
}

Value modulo(Builder &b, ValueRange x, Sign sign) {
  Value remainder = folded<arith::RemFOp, scalar::integerRemainder>(b, x, sign);
  if (sign == Sign::Unsigned)
    return remainder;
  return select(b, {roundedUp(b, remainder, x[1]), b.add(remainder, x[1]), remainder}, sign);
}

Value power(Builder &b, ValueRange x, Sign sign) {
  APFloat exponent(0.0);
  if (matchPattern(x[1], m_ConstantFloat(&exponent)) && exponent.isExactlyValue(2))
    return b.make<arith::MulFOp>(x[0], x[0]);
  return folded<math::PowFOp, integerPower>(b, x, sign);
}

const Primitive kOperators[] = {
    {"+", 2, Domain::Numbers, folded<arith::AddFOp, plain<arith::AddIOp>>},
    {"-", 2, Domain::Numbers, folded<arith::SubFOp, plain<arith::SubIOp>>},
    {"*", 2, Domain::Numbers, folded<arith::MulFOp, plain<arith::MulIOp>>},
    {"/", 2, Domain::Numbers, divide},
    {"%", 2, Domain::Numbers, modulo},
    {"-", 1, Domain::Numbers, folded<arith::NegFOp, negateInteger>},
    {"!", 1, Domain::Bools, scalar::complement},
    {"&&", 2, Domain::Bools, plain<arith::AndIOp>},
    {"||", 2, Domain::Bools, plain<arith::OrIOp>},
    {"<", 2, Domain::Any, compare<'L', 'T'>, true},
    {">", 2, Domain::Any, compare<'G', 'T'>, true},
    {"<=", 2, Domain::Any, compare<'L', 'E'>, true},
    {">=", 2, Domain::Any, compare<'G', 'E'>, true},
    {"==", 2, Domain::Any, compare<'E', 'Q'>, true},
    {"!=", 2, Domain::Any, compare<'N', 'E'>, true},
};

const Primitive kFunctions[] = {
    {"exp", 1, Domain::Floats, plain<math::ExpOp>},
    {"expm1", 1, Domain::Floats, plain<math::ExpM1Op>},
    {"log", 1, Domain::Floats, plain<math::LogOp>},
    {"log1p", 1, Domain::Floats, plain<math::Log1pOp>},
    {"sqrt", 1, Domain::Floats, plain<math::SqrtOp>},
    {"rsqrt", 1, Domain::Floats, plain<math::RsqrtOp>},
    {"tanh", 1, Domain::Floats, plain<math::TanhOp>},
    {"erf", 1, Domain::Floats, plain<math::ErfOp>},
    {"sin", 1, Domain::Floats, plain<math::SinOp>},
    {"cos", 1, Domain::Floats, plain<math::CosOp>},
    {"tan", 1, Domain::Floats, plain<math::TanOp>},
    {"floor", 1, Domain::Floats, plain<math::FloorOp>},
    {"ceil", 1, Domain::Floats, plain<math::CeilOp>},
    {"round", 1, Domain::Floats, plain<math::RoundEvenOp>},
    {"atan2", 2, Domain::Floats, plain<math::Atan2Op>},
    {"abs", 1, Domain::Numbers, absolute},
    {"sign", 1, Domain::Numbers, signum},
    {"pow", 2, Domain::Numbers, power},
    {"max", 2, Domain::Any, maximum},
    {"min", 2, Domain::Any, minimum},
    {"where", 3, Domain::Any, select},
    {"bitAnd", 2, Domain::Bits, plain<arith::AndIOp>},
    {"bitOr", 2, Domain::Bits, plain<arith::OrIOp>},
    {"bitXor", 2, Domain::Bits, plain<arith::XOrIOp>},
    {"shiftLeft", 2, Domain::Integers, scalar::shiftLeft},
    {"shiftRight", 2, Domain::Integers, scalar::shiftRight},
};

/// What a domain holds, if `element` is outside it.
const char *missedDomain(Domain domain, Element element) {
  switch (domain) {
  case Domain::Floats:
    return isFloat(element) ? nullptr : "floats";
  case Domain::Numbers:
    return element != Element::Bool ? nullptr : "numbers";
  case Domain::Integers:
    return isInteger(element) ? nullptr : "integers";
  case Domain::Bits:
    return !isFloat(element) ? nullptr : "integers";
  case Domain::Bools:
    return element == Element::Bool ? nullptr : "`Bool`";
  case Domain::Any:
    return nullptr;
  }
  llvm_unreachable("unknown domain");
}

/// Exact arithmetic on integer constants and sizes; nothing where it does not apply.
std::optional<Ref> computeSize(Elaborator &e, const Call &call, Freedom freedom) {
  if (!llvm::all_of(call.arguments, [](const Argument &x) { return isa<NumberTerm>(x.term); }))
    return std::nullopt;
  Size left = call.size() == 2 ? cast<NumberTerm>(call[0].term)->integer : Size(0);
  const Size &right = cast<NumberTerm>(call.arguments.back().term)->integer;
  bool isStatic = left.isStatic() && right.isStatic();
  if ((call.name == "/" || call.name == "%") && right == Size(0))
    return Ref(e.error(call.span, "this divides by zero"));
  if (auto share = call.name == "/" ? divideAmongRanks(e, left, right) : std::nullopt)
    return e.make<NumberTerm>(*share, freedom);
  std::optional<Size> result;
  // No sum or product of dynamic sizes may be negative.
  if (!isStatic && ((left.isStatic() && *left < 0) || (right.isStatic() && *right < 0)))
    return std::nullopt;
  if (call.name == "+")
    result = left.plus(right);
  else if (call.name == "*")
    result = left.times(right);
  else if (call.name == "-" && isStatic)
    result = left.minus(right);
  else if (call.name != "pow" || !isStatic || std::abs(std::pow(*left, *right)) < 0x1p63)
    return std::nullopt;
  if (!result)
    return Ref(e.error(call.span, "this constant is too large for I64"));
  result->origin = call.span;
  return e.make<NumberTerm>(*result, freedom);
}

Ref asConstant(Elaborator &e, Value scalar, Freedom freedom, Span span) {
  APFloat decimal(0.0);
  APInt integer;
  if (matchPattern(scalar, m_ConstantFloat(&decimal)))
    return e.make<NumberTerm>(decimal.convertToDouble());
  if (matchPattern(scalar, m_ConstantInt(&integer)))
    return e.make<NumberTerm>(Size(integer.getSExtValue(), span), freedom);
  return nullptr;
}

/// Makes `result` from the call's arguments, each in its own one of `elements`.
Ref emit(Elaborator &e, const Primitive &primitive, const Call &call, ArrayRef<Element> elements,
         TensorTerm &result) {
  Builder &b = e.b;
  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;
  Sizes sizes = emitSizes(b, result.shape);
  // Outside the body, where the run can check that they fit.
  SmallVector<Value> dynamicSizes(call.size());
  for (auto [argument, element, size] : llvm::zip_equal(call.arguments, elements, dynamicSizes)) {
    if (const auto *number = dyn_cast<NumberTerm>(argument.term)) {
      if (isInteger(element) && extremesOf(number).hasUnknown)
        size = emitNumber(e, *number, element);
      continue;
    }
    const TensorTerm *array = settle(e, argument, element);
    inputs.push_back(array->value);
    maps.push_back(broadcastMap(array->value, sizes));
  }
  auto body = [&](ValueRange read) {
    SmallVector<Value> operands;
    size_t next = 0;
    for (auto [argument, element, size] : llvm::zip_equal(call.arguments, elements, dynamicSizes)) {
      const auto *number = dyn_cast<NumberTerm>(argument.term);
      if (size)
        operands.push_back(size);
      else
        operands.push_back(number ? emitNumber(e, *number, element) : read[next++]);
    }
    return SmallVector<Value>{primitive.emit(b, operands, signOf(elements.back()))};
  };
  // Index arithmetic and constants read best as plain scalars.
  bool isFree = result.freedom != Freedom::Fixed;
  if (result.rank() || (isFloat(elements.back()) && !isFree && !inputs.empty())) {
    result.value = b.map(sizes, inputs, maps, body)[0];
    return &result;
  }
  Value scalar =
      body(llvm::map_to_vector(inputs, [&](Value input) { return b.toScalar(input); }))[0];
  if (isFree && inputs.empty())
    if (Ref constant = asConstant(e, scalar, result.freedom, call.span))
      return constant;
  result.value = b.toTensor(scalar);
  return &result;
}

Ref apply(Elaborator &e, const Primitive &primitive, const Call &call) {
  bool isChoice = primitive.emit == select;
  ArrayRef<Argument> operands = ArrayRef(call.arguments).drop_front(isChoice);
  if (isChoice && !settle(e, call[0], Element::Bool))
    return nullptr;
  std::string what = "the operands of " + quoted(call.name);
  FailureOr<Meeting> meeting = meetElements(e, operands, call.span, what);
  FailureOr<Shape> shape =
      succeeded(meeting) ? meetShapes(e, call.arguments, call.span, what) : kFailed;
  FailureOr<Place> place = succeeded(shape) ? meetPlaces(e, call.arguments, call.span) : kFailed;
  if (failed(place) || failed(requireShape(e, *shape, call.span)))
    return nullptr;

  auto [element, freedom] = *meeting;
  if (freedom != Freedom::Fixed) {
    bool isFraction = primitive.emit == power && constantOf(call[1].term).value_or(0) < 0;
    if (primitive.domain == Domain::Floats || isFraction)
      element = Element::F64;
    if (!shape->empty() && !isChoice) {
      element = isFloat(element) ? Element::F32 : Element::I32;
      freedom = Freedom::Fixed;
    }
    for (const Argument &operand : operands)
      if (failed(requireElement(e, operand, element)))
        return nullptr;
  }
  if (const char *domain = missedDomain(primitive.domain, element))
    return e.error(call.span,
                   quoted(call.name) + " takes " + domain + ", not " + describe(operands[0].term));
  if (freedom != Freedom::Fixed && element == Element::I64) {
    if (std::optional<Ref> size = computeSize(e, call, freedom))
      return *size;
    if (primitive.emit == divide && freedom == Freedom::Constant)
      freedom = Freedom::Quotient;
  }

  auto *result = e.make<TensorTerm>(primitive.givesBool ? Element::Bool : element, *shape, *place);
  result->freedom = primitive.givesBool ? Freedom::Fixed : freedom;
  SmallVector<Element> elements(call.size(), element);
  if (isChoice)
    elements[0] = Element::Bool;
  if (isChoice && freedom != Freedom::Fixed) {
    result->choice = {call[0].term, call[1].term, call[2].term};
    result->extremes = extremesOf(call[1].term) | extremesOf(call[2].term);
  } else {
    result->extremes.hasUnknown = result->freedom != Freedom::Fixed && element == Element::I64;
  }
  if (!isChoice || freedom != Freedom::Fixed || !isInteger(element))
    return emit(e, primitive, call, elements, *result);
  // A side that only the run knows must fit only where it is chosen, so it is 0 elsewhere.
  Call masked = call;
  for (size_t side : {1, 2}) {
    if (freedomOf(call[side].term) == Freedom::Fixed || !extremesOf(call[side].term).hasUnknown)
      continue;
    Call alone = call;
    alone.arguments[3 - side].term = e.make<NumberTerm>(Size(0), Freedom::Constant);
    masked.arguments[side].term = apply(e, primitive, alone);
    if (!masked[side].term)
      return nullptr;
  }
  return emit(e, primitive, masked, elements, *result);
}

Ref convertTo(Elaborator &e, Argument leaf, Element element) {
  Ref term = leaf.term;
  if (const auto *number = dyn_cast<NumberTerm>(term); number && isFloat(element))
    return e.make<TensorTerm>(element, Shape(), Place::Open,
                              e.b.toTensor(emitNumber(e, *number, element)));
  const auto *array = cast<TensorTerm>(freeArrays(e, term));
  Value value = array->value;
  Type type = e.typeOf(element);
  Sign from = signOf(array->element), to = signOf(element);
  if (!array->rank() && !isFloat(array->element))
    value = e.b.toTensor(convert(e.b, e.b.toScalar(value), type, from, to));
  else if (array->element != element)
    value = convertElements(e.b, value, type, from, to);
  return e.make<TensorTerm>(element, array->shape, array->place, value);
}

Ref castTo(Elaborator &e, const Call &call) {
  FailureOr<Element> element = elementOf(e, call.generics[0]);
  if (failed(element) || failed(requireLeaf(e, call[0])))
    return nullptr;
  return convertTo(e, call[0], *element);
}

Ref widen(Elaborator &e, const Call &call) {
  if (failed(requireLeaf(e, call[0])))
    return nullptr;
  bool isHalf = llvm::is_contained({Element::F16, Element::BF16}, elementOf(call[0].term));
  return isHalf ? convertTo(e, call[0], Element::F32) : call[0].term;
}

} // namespace

Ref applyOperator(Elaborator &e, const Call &call) {
  return apply(e,
               *llvm::find_if(kOperators,
                              [&](const Primitive &primitive) {
                                return primitive.name == call.name &&
                                       primitive.arity == call.size();
                              }),
               call);
}

void defineElementwise(Elaborator &e) {
  for (const Primitive &primitive : kFunctions)
    e.define(primitive.name, primitive.arity, primitive.arity,
             [&primitive](Elaborator &e, const Call &call) { return apply(e, primitive, call); });
  e.define("cast", 1, 1, castTo).genericCount = 1;
  e.define("widen", 1, 1, widen);
}

} // namespace kina::lang
