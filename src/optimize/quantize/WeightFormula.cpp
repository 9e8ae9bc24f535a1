#include "optimize/quantize/WeightFormula.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

namespace kina {

/// Whether a cast changes its operand by no more than a rounding to 16 bits.
static bool keepsValue(Operation *op) {
  if (isa<arith::ExtFOp, arith::ExtSIOp>(op))
    return true;
  if (isa<arith::TruncFOp, arith::SIToFPOp>(op))
    return op->getResult(0).getType().getIntOrFloatBitWidth() >= 16;
  return (isa<arith::ExtUIOp>(op) ||
          (isa<arith::UIToFPOp>(op) && op->getResult(0).getType().getIntOrFloatBitWidth() >= 16)) &&
         integerRangeOf(op->getOperand(0))->low >= 0;
}

static bool mayRoundToHalf(Operation *op) {
  Value result = op->getResult(0);
  if (!isa<FloatType>(result.getType()) || result.getType().getIntOrFloatBitWidth() >= 32 ||
      integerRangeOf(result))
    return false;
  // Even a bf16 holds the sum of two such integers.
  return !isa<arith::AddFOp, arith::SubFOp>(op) ||
         !llvm::all_of(op->getOperands(), [](Value operand) {
           std::optional<IntegerRange> range = integerRangeOf(operand);
           return range && range->liesIn({-128, 128});
         });
}

static bool mayWrap(Operation *op) {
  auto type = dyn_cast<IntegerType>(op->getResult(0).getType());
  if (!type)
    return false;
  IntegerRange x = *integerRangeOf(op->getOperand(0)), y = *integerRangeOf(op->getOperand(1));
  auto fits = [&](double left, double right) {
    double result = isa<arith::AddIOp>(op)   ? left + right
                    : isa<arith::SubIOp>(op) ? left - right
                                             : left * right;
    double limit = std::ldexp(1, std::min<int>(type.getWidth(), 32) - 1);
    return result >= -limit && result < limit;
  };
  return !(fits(x.low, y.low) && fits(x.low, y.high) && fits(x.high, y.low) &&
           fits(x.high, y.high));
}

std::optional<WeightFormula> WeightFormula::match(Value weight, Roundings roundings,
                                                  function_ref<bool(Value)> changesAlongDepth) {
  // Goes inwards as far as it can, and keeps the last integer that it met.
  std::optional<WeightFormula> found;
  SmallVector<Adjustment> outer;
  for (Value value = weight;;) {
    if (std::optional<IntegerRange> range = integerRangeOf(value); range && range->fitsBits(8)) {
      found.emplace();
      found->quantized = value;
      found->range = *range;
      found->adjustments.assign(outer.rbegin(), outer.rend());
    }
    Operation *op = value.getDefiningOp();
    if (op && roundings == Roundings::Keep && mayRoundToHalf(op))
      break;
    if (op && keepsValue(op)) {
      value = op->getOperand(0);
      continue;
    }
    if (!isa_and_nonnull<arith::AddFOp, arith::AddIOp, arith::SubFOp, arith::SubIOp, arith::MulFOp,
                         arith::MulIOp, arith::DivFOp>(op))
      break;
    Operator what = isa<arith::AddFOp, arith::AddIOp>(op)   ? Operator::Add
                    : isa<arith::SubFOp, arith::SubIOp>(op) ? Operator::Subtract
                    : isa<arith::DivFOp>(op)                ? Operator::Divide
                                                            : Operator::Multiply;
    unsigned side = op->hasTrait<OpTrait::IsCommutative>() && changesAlongDepth(op->getOperand(1));
    if (changesAlongDepth(op->getOperand(1 - side)) || mayWrap(op))
      break;
    outer.push_back({what, op->getOperand(1 - side)});
    value = op->getOperand(side);
  }
  if (!found)
    return std::nullopt;
  // A zero that is no small integer becomes part of the offset.
  constexpr IntegerRange kZeros{-256, 255};
  for (auto [what, by] : found->adjustments) {
    std::optional<IntegerRange> term = integerRangeOf(by);
    if (what > Operator::Subtract || !term || !term->liesIn(kZeros))
      break;
    IntegerRange sum = found->zeroRange;
    sum.low += what == Operator::Add ? -term->high : term->low;
    sum.high += what == Operator::Add ? -term->low : term->high;
    if (!sum.fitsBits(8) || !sum.liesIn(kZeros))
      break;
    found->zeroRange = sum;
    ++found->zeroCount;
  }
  // Adding a large number and taking it away again is a way to round.
  auto isSum = [](const Adjustment &each) { return each.what <= Operator::Subtract; };
  if (llvm::count_if(ArrayRef(found->adjustments).drop_front(found->zeroCount), isSum) > 1)
    return std::nullopt;
  return found;
}

SmallVector<Value> WeightFormula::sourcesOf(Part part) const {
  SmallVector<Value> sources;
  for (auto [position, each] : llvm::enumerate(adjustments)) {
    bool isZero = position<zeroCount, isFactor = each.what> Operator::Subtract;
    if (part == Part::Zero    ? isZero
        : part == Part::Scale ? isFactor
                              : !isZero && (!isFactor || !sources.empty()))
      sources.push_back(each.by);
  }
  return sources;
}

WeightFormula::Product WeightFormula::productOf(Part part) const {
  SmallVector<Value> sources = sourcesOf(part);
  if (sources.size() != 1 || !sources[0].getType().isF32())
    return {};
  auto uses = llvm::filter_to_vector(adjustments,
                                     [&](const Adjustment &each) { return each.by == sources[0]; });
  if (uses.size() != 1 || uses[0].what == Operator::Divide)
    return {};
  return {sources[0].getDefiningOp<arith::MulFOp>(), uses[0].what == Operator::Subtract};
}

Value WeightFormula::build(Builder &b, Part part, function_ref<Value(Value)> copy) const {
  Type f32 = b.getF32Type();
  Value result;
  for (auto [position, each] : llvm::enumerate(adjustments)) {
    bool isZero = position<zeroCount, isFactor = each.what> Operator::Subtract;
    if (part == Part::Zero    ? !isZero
        : part == Part::Scale ? !isFactor
                              : isZero || (isFactor && !result))
      continue;
    Value by = convertScalarToDtype(b, b.getLoc(), copy(each.by), f32, /*isUnsignedCast=*/false);
    // What is added to q is taken from the zero.
    if (each.what == (part == Part::Zero ? Operator::Add : Operator::Subtract))
      by = b.make<arith::NegFOp>(by);
    if (each.what == Operator::Divide)
      result = b.make<arith::DivFOp>(result ? result : b.scalar(f32, 1), by);
    else
      result = !result ? by : isFactor ? b.multiply(result, by) : b.add(result, by);
  }
  return result;
}

} // namespace kina
