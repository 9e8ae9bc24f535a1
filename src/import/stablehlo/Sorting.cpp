#include "import/stablehlo/Elementwise.h"
#include "import/stablehlo/ScalarBody.h"
#include "import/stablehlo/Shapes.h"
#include "import/stablehlo/Slicing.h"

namespace kina::hlo {

static Values sort(HloOp &op, ValueRange inputs, int64_t dim, BodyFn goesFirst) {
  SmallVector<Type> types = elementTypes(inputs);
  types.append(elementTypes(inputs));
  auto sorted = SortOp::create(op.b, inputs.getTypes(), inputs, dim);
  sorted.getBody().push_back(buildScalarBody(op.b, types, goesFirst).release());
  for (Value result : sorted.getResults())
    op.table.record(result, op.table.sizes(inputs[0]));
  return sorted.getResults();
}

/// StableHLO's comparator takes each input's left and right elements together.
static FailureOr<Values> sortBy(HloOp &op, Values inputs, int64_t dim, Region &comparator) {
  KINA_TRY(op.table.unify(inputs, "its inputs must have the same shape"));
  KINA_REQUIRE(areDistinctDims(dim, rankOf(inputs[0])), "needs a dimension of its inputs");
  SmallVector<Type> types;
  for (Type element : elementTypes(inputs))
    types.append(2, element);
  FailureOr<ScalarBody> body = lowerScalarBody(op, comparator, types, op.b.getI1Type());
  KINA_TRY(body);
  return sort(op, inputs, dim, [&](ValueRange elements) {
    Values paired;
    for (size_t i = 0; i < inputs.size(); ++i)
      paired.append({elements[i], elements[inputs.size() + i]});
    return op.b.inlineBlock(**body, paired);
  });
}

static LogicalResult lowerSort(HloOp &op) {
  int64_t dim = op.integer("dimension", -1);
  dim += dim < 0 ? rankOf(op.operands[0]) : 0;
  FailureOr<Values> sorted = sortBy(op, op.operands, dim, op.source->getRegion(0));
  KINA_TRY(sorted);
  return op.yield(*sorted);
}

/// `k` is the operand at `position` if there is one, and else an attribute.
static FailureOr<Sizes> readK(HloOp &op, unsigned position, StringRef attribute) {
  return position < op.operands.size() ? op.sizesFrom(position, 1)
                                       : op.b.sizes(op.integer(attribute));
}

static LogicalResult yieldFirst(HloOp &op, ValueRange sorted, int64_t dim,
                                const FailureOr<Sizes> &k) {
  Builder &b = op.b;
  KINA_TRY(k);
  Sizes sizes = op.table.sizes(sorted[0]), zeros(sizes.size(), b.getIndexAttr(0));
  KINA_TRY(op.table.requireAtMost(b.getIndexAttr(0), k->front(), "k must not be negative"));
  KINA_TRY(op.table.requireAtMost(k->front(), sizes[dim], "k must not pass the operand's size"));
  sizes[dim] = k->front();
  return op.yield(
      llvm::map_to_vector(sorted, [&](Value v) { return sliceOf(op, v, zeros, sizes); }));
}

static LogicalResult lowerTopK(HloOp &op) {
  Builder &b = op.b;
  Value input = op.operands[0];
  int64_t dim = rankOf(input) - 1;
  KINA_REQUIRE(dim >= 0 && !isa<ComplexType>(op.declaredElement(0)),
               "needs real elements and at least one dimension");
  Value positions = iota(b, op.table.sizes(input), dim, op.resultElement(1));
  StringRef direction = op.flag("largest", true) ? "GT" : "LT";
  Values sorted = sort(op, {input, positions}, dim, [&](ValueRange x) {
    Value left = totalOrderKey(b, x[0]);
    return Values{compareScalars(b, direction, left, totalOrderKey(b, x[2]), op.sign(0))};
  });
  return yieldFirst(op, sorted, dim, readK(op, 1, "k"));
}

/// The exact answer is also a good approximation.
static LogicalResult lowerApproximateTopK(HloOp &op) {
  unsigned count = op.resultTypes.size();
  KINA_TRY(checkInputsAndInits(op, count));
  FailureOr<Region *> comparator = calledComputation(op);
  KINA_TRY(comparator);
  int64_t dim = op.integer("reduction_dim");
  FailureOr<Values> sorted =
      sortBy(op, ValueRange(op.operands).take_front(count), dim, **comparator);
  KINA_TRY(sorted);
  // Without aggregation, the result is some number of candidates that only its type gives.
  if (!op.flag("aggregate_to_topk", true) && dim < op.resultType().getRank())
    return yieldFirst(op, *sorted, dim, op.b.sizes(op.resultType().getDimSize(dim)));
  return yieldFirst(op, *sorted, dim, readK(op, 2 * count, "top_k"));
}

void addSortingRules(Rules &rules) {
  rules.insert({
      {"sort", {atLeast(1), atLeast(1), lowerSort, 1}},
      {"chlo.top_k", {1, 2, lowerTopK}},
      {"@ApproxTopK", {atLeast(2), atLeast(1), lowerApproximateTopK}},
      {"@mhlo.topk", {1, 2, lowerTopK}},
      {"@stablehlo.dynamic_approx_top_k", {atLeast(3), atLeast(1), lowerApproximateTopK}},
      {"@stablehlo.dynamic_top_k", {2, 2, lowerTopK}},
  });
}

} // namespace kina::hlo
