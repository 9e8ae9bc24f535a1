// The fixed-point arithmetic of quantised models. Upstream computes some of it in i48, which core
// IR lacks.
#include "import/tosa/Dialect.h"
#include "import/tosa/TosaOp.h"
#include "import/tosa/Upstream.h"

namespace kina::from_tosa {

using arith::CmpIPredicate;

Value applyScale(Builder &b, Value value, Value multiplier, Value shift, bool roundsTwice) {
  Type i64 = b.getI64Type();
  auto number = [&](int64_t n) { return b.integer(i64, n); };
  // TOSA leaves a shift outside [2, 62] undefined.
  shift = b.make<arith::MinUIOp>(convert(b, shift, i64, Sign::Unsigned), number(63));
  Value one = number(1), rounding = b.make<arith::ShRUIOp>(b.make<arith::ShLIOp>(one, shift), one);
  if (roundsTwice) {
    Value isWide = b.make<arith::CmpIOp>(CmpIPredicate::ugt, shift, number(31));
    Value half = number(1 << 30), nudge = b.make<arith::SelectOp>(isWide, half, number(0));
    Value isNegative =
        b.make<arith::CmpIOp>(CmpIPredicate::slt, value, b.integer(value.getType(), 0));
    Value lower = b.make<arith::SubIOp>(rounding, nudge);
    rounding = b.make<arith::SelectOp>(isNegative, lower, b.add(rounding, nudge));
  }
  Value wide = convert(b, value, i64), product = b.multiply(wide, convert(b, multiplier, i64));
  return b.make<arith::ShRSIOp>(b.add(product, rounding), shift);
}

Value saturate(Builder &b, Value wide, Type type, Sign sign) {
  unsigned width = type.getIntOrFloatBitWidth();
  if (width == 64)
    return wide;
  bool isSigned = sign == Sign::Signed;
  wide =
      b.make<arith::MaxSIOp>(wide, b.integer(wide.getType(), isSigned ? llvm::minIntN(width) : 0));
  wide = b.make<arith::MinSIOp>(wide, b.integer(wide.getType(), llvm::maxIntN(width + !isSigned)));
  return convert(b, wide, type);
}

FailureOr<Value> centeredOperand(TosaOp &op, unsigned position, unsigned zeroPointPosition) {
  Builder &b = op.b;
  Type element = op.element(position), sum = accumulatorType(op.resultElement());
  if (isa<IntegerType>(sum) && sum.getIntOrFloatBitWidth() < 32)
    sum = b.getI32Type();
  if (isa<FloatType>(element) != isa<FloatType>(sum) || element.isInteger(1) ||
      element.getIntOrFloatBitWidth() > sum.getIntOrFloatBitWidth() ||
      op.element(zeroPointPosition) != element)
    return op.refuseTypes();
  FailureOr<Value> zeroPoint = op.scalar(zeroPointPosition);
  KINA_TRY(zeroPoint);
  if (matchPattern(*zeroPoint, m_Zero()) || matchPattern(*zeroPoint, m_AnyZeroFloat()))
    return convertElements(b, op.operand(position), sum);
  // The difference of two bytes fits i16, whose products the back end forms in pairs.
  Type narrow =
      isa<IntegerType>(element) && element.getIntOrFloatBitWidth() <= 8 ? b.getI16Type() : sum;
  Value offset = convert(b, *zeroPoint, narrow);
  Value centered = b.elementwise(op.operand(position), [&](ValueRange x) {
    Value value = convert(b, x[0], narrow);
    return isa<FloatType>(narrow) ? b.make<arith::SubFOp>(value, offset)
                                  : b.make<arith::SubIOp>(value, offset);
  });
  return convertElements(b, centered, sum);
}

static LogicalResult lowerMul(TosaOp &op) {
  Builder &b = op.b;
  Type type = op.resultElement();
  if (op.element(0) != op.element(1) || isa<FloatType>(op.element(0)) != isa<FloatType>(type))
    return op.refuseTypes();
  FailureOr<Value> shift = op.scalar(2);
  KINA_TRY(shift);
  return yieldBroadcast(op, 2, [&](ValueRange x) {
    if (isa<IntegerType>(type) && !matchPattern(*shift, m_Zero()))
      return convert(b, applyScale(b, x[0], x[1], *shift, /*roundsTwice=*/false), type);
    Value left = convert(b, x[0], type);
    return b.multiply(left, convert(b, x[1], type));
  });
}

static LogicalResult lowerNegate(TosaOp &op) {
  Builder &b = op.b;
  Type type = op.element(0), i64 = b.getI64Type();
  if (isa<FloatType>(type))
    return yieldBroadcast(op, 1, [&](ValueRange x) { return b.make<arith::NegFOp>(x[0]); });
  FailureOr<Value> inputZero = op.scalar(1), outputZero = op.scalar(2);
  if (failed(inputZero) || failed(outputZero))
    return failure();
  Value first = convert(b, *inputZero, i64), offset = b.add(first, convert(b, *outputZero, i64));
  return yieldBroadcast(op, 1, [&](ValueRange x) {
    return saturate(b, b.make<arith::SubIOp>(offset, convert(b, x[0], i64)), type);
  });
}

static bool roundsTwice(TosaOp &op) {
  return op.source->getAttrOfType<tosa::RoundingModeAttr>("rounding_mode").getValue() ==
         tosa::RoundingMode::DOUBLE_ROUND;
}

static LogicalResult lowerRescale(TosaOp &op) {
  Builder &b = op.b;
  Value input = op.operand(0), multipliers = op.operand(1), shifts = op.operand(2);
  Type type = op.resultElement(), i64 = b.getI64Type();
  if (!isa<IntegerType>(op.element(0)) || !isa<IntegerType>(type))
    return op.refuseTypes();
  auto signFrom = [&](StringRef flag, Value declared) {
    return op.flag(flag) ? Sign::Unsigned : signOf(declared.getType());
  };
  Sign from = signFrom("input_unsigned", op.source->getOperand(0));
  Sign to = signFrom("output_unsigned", op.source->getResult(0));
  FailureOr<Value> inputZero = op.scalar(3), outputZero = op.scalar(4);
  if (failed(inputZero) || failed(outputZero))
    return failure();

  Sizes sizes = op.table.sizes(input);
  int64_t rank = sizes.size();
  bool isPerChannel = op.flag("per_channel") && rank > 0;
  for (Value *scale : {&multipliers, &shifts})
    KINA_TRY(op.table.conform(*scale, isPerChannel ? sizes.back() : b.getIndexAttr(1),
                              "there must be a multiplier and a shift for each channel, or one"));
  AffineMap channel = AffineMap::get(
      rank, 0, isPerChannel ? b.getAffineDimExpr(rank - 1) : b.getAffineConstantExpr(0));
  // A product of two i32 is much cheaper than one of two i64.
  unsigned width = op.element(0).getIntOrFloatBitWidth() + (from == Sign::Unsigned);
  Type centeredType = width <= 32 ? b.getI32Type() : i64;
  Value subtrahend = convert(b, *inputZero, centeredType, from);
  Value addend = convert(b, *outputZero, i64, to);
  return op.yield(b.map(
      sizes, {input, multipliers, shifts}, {b.getMultiDimIdentityMap(rank), channel, channel},
      [&](ValueRange x) {
        Value centered = b.make<arith::SubIOp>(convert(b, x[0], centeredType, from), subtrahend);
        Value scaled = applyScale(b, centered, x[1], x[2], op.flag("scale32") && roundsTwice(op));
        return Values{saturate(b, b.add(scaled, addend), type, to)};
      }));
}

/// What upstream's own lowering leaves in its generics.
static LogicalResult lowerApplyScale(TosaOp &op) {
  auto scale = [&](ValueRange x) {
    return convert(op.b, applyScale(op.b, x[0], x[1], x[2], roundsTwice(op)), op.resultElement());
  };
  Values operands = op.importer.lookup(op.source->getOperands());
  return isTensor(operands[0]) ? yieldBroadcast(op, 3, scale) : op.yield(scale(operands));
}

static LogicalResult lowerTable(TosaOp &op) {
  Value input = op.operand(0), entries = op.operand(1);
  bool interpolates = op.element(0).isInteger(16);
  if (!(interpolates || op.element(0).isInteger(8)) || op.element(1) != op.element(0) ||
      !op.resultElement().isInteger(interpolates ? 32 : 8))
    return op.refuseTypes();
  KINA_TRY(op.table.conform(entries, OpFoldResult(op.b.getIndexAttr(interpolates ? 513 : 256)),
                            "a table has 256 entries for i8 and 513 for i16"));
  OwningOpRef<func::FuncOp> lowered =
      lowerThroughUpstream(op.source, {input.getType(), entries.getType()},
                           tensorTypeOf(input).clone(op.resultElement()));
  if (!lowered)
    return op.refuseTypes();
  return op.importer.bindResults(op.source,
                                 op.importer.inlineRegion(lowered->getBody(), {input, entries}));
}

void addScalingRules(Rules &rules) {
  rules.insert({
      {"apply_scale", {lowerApplyScale}},
      {"mul", {lowerMul}},
      {"negate", {lowerNegate}},
      {"rescale", {lowerRescale, kTakesUnsigned}},
      {"table", {lowerTable}},
  });
}

} // namespace kina::from_tosa
