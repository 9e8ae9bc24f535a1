// Arithmetic on `!tosa.shape` values, each of which is a list of `index` values here.
#include "import/tosa/TosaBuilder.h"
#include "import/tosa/TosaOp.h"

namespace kina::from_tosa {

static LogicalResult lowerConstShape(TosaOp &op) {
  auto sizes = op.source->getAttrOfType<DenseIntElementsAttr>("values");
  // Upstream spells the shape of no sizes with one value, too.
  size_t count = std::min<size_t>(leafTypes(op.source->getResultTypes()).size(), sizes.size());
  Values indices;
  for (size_t i = 0; i < count; ++i)
    indices.push_back(op.b.index(sizes.getValues<int64_t>()[i]));
  return op.yield(indices);
}

static LogicalResult lowerDim(TosaOp &op) {
  FailureOr<int64_t> axis = op.axis();
  KINA_TRY(axis);
  return op.yield(op.b.index(op.table.size(op.operand(0), *axis)));
}

static LogicalResult lowerConcatShape(TosaOp &op) {
  return op.yield(op.importer.lookup(op.source->getOperands()));
}

static LogicalResult lowerSliceShape(TosaOp &op) {
  ValueRange sizes = op.importer.lookup(op.source->getOperand(0));
  auto start = constantIntegers(op.operand(1)), count = constantIntegers(op.operand(2));
  if (!start || !count || start->front() < 0 || count->front() < 0 ||
      start->front() + count->front() > std::ssize(sizes))
    return op.fail("needs a constant slice that lies within its shape");
  return op.yield(sizes.slice(start->front(), count->front()));
}

static FailureOr<Value> divide(TosaOp &op, Value left, Value right) {
  Builder &b = op.b;
  KINA_TRY(op.table.requireAtMost(b.getIndexAttr(0), foldSize(left), "sizes must not be negative"));
  KINA_TRY(
      op.table.requireAtMost(b.getIndexAttr(1), foldSize(right), "a divisor must be positive"));
  if (op.name == "mod_shape")
    return guardedRemainder(b, left, right, Sign::Unsigned);
  if (op.name == "div_ceil_shape")
    left = b.add(left, b.make<arith::SubIOp>(right, b.index(1)));
  return guardedDivide(b, left, right, Sign::Unsigned);
}

static FailureOr<Value> combine(TosaOp &op, Value left, Value right) {
  Builder &b = op.b;
  if (op.name == "add_shape")
    return b.add(left, right);
  if (op.name == "sub_shape")
    return b.make<arith::SubIOp>(left, right);
  if (op.name == "mul_shape")
    return b.multiply(left, right);
  if (op.name == "max_shape" || op.name == "min_shape")
    return Extremum{op.name == "max_shape"}.combine(b, left, right);
  return divide(op, left, right);
}

static FailureOr<Value> powerOrLogarithm(TosaOp &op, Value size) {
  Builder &b = op.b;
  if (op.name == "exp2_shape") {
    KINA_TRY(op.table.requireAtMost(b.getIndexAttr(0), foldSize(size), "it must be in range"));
    KINA_TRY(op.table.requireAtMost(foldSize(size), b.getIndexAttr(62), "it must be in range"));
    return guardedShiftLeft(b, b.index(1), size);
  }
  KINA_TRY(op.table.requireAtMost(b.getIndexAttr(1), foldSize(size), "a size must be positive"));
  bool roundsUp = op.name == "log2_ceil_shape";
  Value bits = convert(b, b.make<arith::SubIOp>(size, b.index(roundsUp)), b.getI64Type());
  Value zeros = toIndex(b, b.make<math::CountLeadingZerosOp>(bits), Sign::Signed);
  return b.make<arith::SubIOp>(b.index(63 + roundsUp), zeros);
}

static LogicalResult lowerArithmetic(TosaOp &op) {
  Values results = op.importer.lookup(op.source->getOperand(0));
  bool isUnary = op.source->getNumOperands() == 1;
  FailureOr<Sizes> others = op.shape(isUnary ? 0 : 1, results.size());
  KINA_TRY(others);
  for (auto [size, other] : llvm::zip_equal(results, *others)) {
    FailureOr<Value> result =
        isUnary ? powerOrLogarithm(op, size) : combine(op, size, op.b.index(other));
    KINA_TRY(result);
    size = *result;
  }
  return op.yield(results);
}

void addShapeRules(Rules &rules) {
  for (StringRef kind : {"add", "div_ceil", "div_floor", "exp2", "log2_ceil", "log2_floor", "max",
                         "min", "mod", "mul", "sub"})
    rules[(kind + "_shape").str()] = {lowerArithmetic};
  rules.insert({
      {"concat_shape", {lowerConcatShape}},
      {"const_shape", {lowerConstShape}},
      {"dim", {lowerDim, kTakesUnsigned}},
      {"slice_shape", {lowerSliceShape}},
  });
}

} // namespace kina::from_tosa
