#include "core/Guards.h"

#include "mlir/IR/Matchers.h"

#include <cmath>

namespace kina {

using arith::CmpFPredicate;
using arith::CmpIPredicate;

Sign signOf(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isUnsignedInteger() || element.isInteger(1) ? Sign::Unsigned : Sign::Signed;
}

Type signless(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    return RankedTensorType::get(tensor.getShape(), signless(tensor.getElementType()));
  if (auto integer = dyn_cast<IntegerType>(type); integer && !integer.isSignless())
    return IntegerType::get(type.getContext(), integer.getWidth());
  return type;
}

Type accumulatorType(Type element) {
  auto floatType = dyn_cast<FloatType>(element);
  return floatType && floatType.getWidth() < 32 ? Float32Type::get(element.getContext()) : element;
}

static unsigned widthOf(Type type) { return type.isIndex() ? 64 : type.getIntOrFloatBitWidth(); }

static Value constant(Builder &b, Type type, const APInt &bits) {
  return arith::ConstantOp::create(b, b.getIntegerAttr(type, bits));
}

static Value equals(Builder &b, Value value, int64_t number) {
  return b.make<arith::CmpIOp>(CmpIPredicate::eq, value, b.integer(value.getType(), number));
}

static bool isSafeConstant(Value divisor, Sign sign) {
  APInt known;
  return matchPattern(divisor, m_ConstantInt(&known)) && !known.isZero() &&
         (sign == Sign::Unsigned || !known.isAllOnes());
}

/// `right`, or 1 where dividing by it would trap.
static Value safeDivisor(Builder &b, Value left, Value right, Sign sign) {
  if (isSafeConstant(right, sign))
    return right;
  Type type = left.getType();
  Value traps = equals(b, right, 0);
  if (sign == Sign::Signed) {
    Value lowest = constant(b, type, APInt::getSignedMinValue(widthOf(type)));
    Value isLowest = b.make<arith::CmpIOp>(CmpIPredicate::eq, left, lowest);
    traps = b.make<arith::OrIOp>(traps, b.make<arith::AndIOp>(isLowest, equals(b, right, -1)));
  }
  return b.make<arith::SelectOp>(traps, b.integer(type, 1), right);
}

template <typename SignedOp, typename UnsignedOp>
static Value divideOr(Builder &b, Value left, Value right, Sign sign, Value ifByZero) {
  Value divisor = safeDivisor(b, left, right, sign);
  Value result =
      sign == Sign::Signed ? b.make<SignedOp>(left, divisor) : b.make<UnsignedOp>(left, divisor);
  if (isSafeConstant(right, sign))
    return result;
  return b.make<arith::SelectOp>(equals(b, right, 0), ifByZero, result);
}

Value guardedDivide(Builder &b, Value left, Value right, Sign sign) {
  Value allOnes = b.integer(left.getType(), -1);
  return divideOr<arith::DivSIOp, arith::DivUIOp>(b, left, right, sign, allOnes);
}

Value guardedRemainder(Builder &b, Value left, Value right, Sign sign) {
  return divideOr<arith::RemSIOp, arith::RemUIOp>(b, left, right, sign, left);
}

static Value boundedAmount(Builder &b, Value amount) {
  Type type = amount.getType();
  return b.make<arith::MinUIOp>(amount, b.integer(type, widthOf(type) - 1));
}

template <typename ShiftOp>
static Value shiftInZeros(Builder &b, Value value, Value amount) {
  Value bounded = boundedAmount(b, amount);
  Value shifted = b.make<ShiftOp>(value, bounded);
  Value isInRange = b.make<arith::CmpIOp>(CmpIPredicate::eq, bounded, amount);
  return b.make<arith::SelectOp>(isInRange, shifted, b.integer(value.getType(), 0));
}

Value guardedShiftLeft(Builder &b, Value value, Value amount) {
  return shiftInZeros<arith::ShLIOp>(b, value, amount);
}

Value guardedShiftRight(Builder &b, Value value, Value amount, Sign sign) {
  if (sign == Sign::Unsigned)
    return shiftInZeros<arith::ShRUIOp>(b, value, amount);
  return b.make<arith::ShRSIOp>(value, boundedAmount(b, amount));
}

Value guardedFloatToInteger(Builder &b, Value value, Type integer, Sign sign) {
  // The bounds are powers of two, which f32 holds exactly and narrower floats may not.
  value = convert(b, value, accumulatorType(value.getType()));
  Type type = value.getType();
  unsigned width = widthOf(integer);
  bool isSigned = sign == Sign::Signed;
  double limit = std::ldexp(1.0, isSigned ? width - 1 : width);
  Value low = b.scalar(type, isSigned ? -limit : 0);
  auto truncate = [&](Value inside) {
    return isSigned ? b.make<arith::FPToSIOp>(integer, inside)
                    : b.make<arith::FPToUIOp>(integer, inside);
  };
  // Where the float holds the largest integer too, a clamp takes half as many instructions.
  if (width <= cast<FloatType>(type).getFPMantissaWidth()) {
    auto keepIf = [&](CmpFPredicate predicate, Value other) {
      value = b.make<arith::SelectOp>(b.make<arith::CmpFOp>(predicate, value, other), value, other);
    };
    keepIf(CmpFPredicate::ORD, b.scalar(type, 0));
    keepIf(CmpFPredicate::OGT, low);
    keepIf(CmpFPredicate::OLT, b.scalar(type, limit - 1));
    return truncate(value);
  }
  Value isHigh = b.make<arith::CmpFOp>(CmpFPredicate::OGE, value, b.scalar(type, limit));
  Value isLow = b.make<arith::CmpFOp>(CmpFPredicate::OLT, value, low);
  Value isLowOrNan = b.make<arith::CmpFOp>(CmpFPredicate::ULT, value, low);
  Value isOutside = b.make<arith::OrIOp>(isHigh, isLowOrNan);
  Value result = truncate(b.make<arith::SelectOp>(isOutside, b.scalar(type, 0), value));
  if (isSigned)
    result = b.make<arith::SelectOp>(isLow, constant(b, integer, APInt::getSignedMinValue(width)),
                                     result);
  APInt highest = isSigned ? APInt::getSignedMaxValue(width) : APInt::getMaxValue(width);
  return b.make<arith::SelectOp>(isHigh, constant(b, integer, highest), result);
}

static Value isNonzero(Builder &b, Value value) {
  Type type = value.getType();
  if (isa<ComplexType>(type)) {
    Value real = isNonzero(b, b.make<complex::ReOp>(value));
    return b.make<arith::OrIOp>(real, isNonzero(b, b.make<complex::ImOp>(value)));
  }
  if (isa<FloatType>(type))
    return b.make<arith::CmpFOp>(CmpFPredicate::UNE, value, b.scalar(type, 0));
  return b.make<arith::CmpIOp>(CmpIPredicate::ne, value, b.integer(type, 0));
}

static Value convertFloat(Builder &b, Value value, Type type) {
  if (widthOf(value.getType()) < widthOf(type))
    return arith::ExtFOp::create(b, type, value);
  if (widthOf(value.getType()) == widthOf(type))
    value = arith::ExtFOp::create(b, b.getF32Type(), value);
  return arith::TruncFOp::create(b, type, value);
}

static Value convertInteger(Builder &b, Value value, Type type, Sign sign) {
  bool isSigned = sign == Sign::Signed;
  if (value.getType().isIndex() || type.isIndex())
    return isSigned ? arith::IndexCastOp::create(b, type, value).getResult()
                    : arith::IndexCastUIOp::create(b, type, value).getResult();
  if (widthOf(value.getType()) > widthOf(type))
    return b.make<arith::TruncIOp>(type, value);
  return isSigned ? b.make<arith::ExtSIOp>(type, value) : b.make<arith::ExtUIOp>(type, value);
}

static Value convertToComplex(Builder &b, Value value, ComplexType type, Sign from) {
  Type part = type.getElementType();
  bool isComplex = isa<ComplexType>(value.getType());
  Value real = convert(b, value, part, from);
  Value imaginary = isComplex ? convert(b, b.make<complex::ImOp>(value), part) : b.scalar(part, 0);
  return complex::CreateOp::create(b, type, real, imaginary);
}

Value convert(Builder &b, Value value, Type type, Sign from, Sign to) {
  Type source = value.getType();
  if (source == type)
    return value;
  if (source.isInteger(1))
    from = Sign::Unsigned;
  if (type.isInteger(1))
    return isNonzero(b, value);
  if (auto complexType = dyn_cast<ComplexType>(type))
    return convertToComplex(b, value, complexType, from);
  if (isa<ComplexType>(source))
    return convert(b, b.make<complex::ReOp>(value), type, from, to);
  if (source.isIntOrIndex() && type.isIntOrIndex())
    return convertInteger(b, value, type, from);
  if (source.isIndex() || type.isIndex())
    return convert(b, convert(b, value, b.getI64Type(), from, to), type, from, to);
  if (isa<IntegerType>(type))
    return guardedFloatToInteger(b, value, type, to);
  if (isa<FloatType>(source))
    return convertFloat(b, value, type);
  if (widthOf(type) == 8)
    return convertFloat(b, convert(b, value, b.getF32Type(), from), type);
  return from == Sign::Signed ? b.make<arith::SIToFPOp>(type, value)
                              : b.make<arith::UIToFPOp>(type, value);
}

Value convertElements(Builder &b, Value tensor, Type element, Sign from, Sign to) {
  if (getElementTypeOrSelf(tensor) == element)
    return tensor;
  return b.elementwise(tensor,
                       [&](ValueRange values) { return convert(b, values[0], element, from, to); });
}

Value toIndex(Builder &b, Value value, Sign sign) {
  if (sign == Sign::Unsigned && value.getType().isInteger(64))
    value = b.make<arith::MinUIOp>(value, b.integer(value.getType(), INT64_MAX));
  if (APInt known; matchPattern(value, m_ConstantInt(&known)))
    return b.index(sign == Sign::Signed ? known.getSExtValue() : known.getZExtValue());
  return convert(b, value, b.getIndexType(), sign);
}

} // namespace kina
