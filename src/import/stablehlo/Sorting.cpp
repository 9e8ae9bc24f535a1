#include "import/common/Loops.h"
#include "import/stablehlo/Elementwise.h"
#include "import/stablehlo/ScalarBody.h"
#include "import/stablehlo/Shapes.h"
#include "import/stablehlo/Slicing.h"

namespace kina::hlo {

/// Up to this k, a vectorised pass for each result is faster than a sort. On AVX2, a pass over rows
/// of 50,000 costs a two-thousandth of sorting them.
constexpr int64_t kSelectionLimit = 512;
constexpr llvm::StringLiteral kFitRule = "k must not pass the operand's size";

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
  KINA_TRY(op.table.requireAtMost(k->front(), sizes[dim], kFitRule));
  sizes[dim] = k->front();
  return op.yield(
      llvm::map_to_vector(sorted, [&](Value v) { return sliceOf(op, v, zeros, sizes); }));
}

/// Packs each element's rank and position into an i64, so that better elements have larger keys
/// and no two keys of a row are equal. The position is in the low half, inverted.
static Value buildKeys(HloOp &op, Value input, bool wantsLargest) {
  Builder &b = op.b;
  Type i64 = b.getI64Type();
  return b.elementwise(input, [&](ValueRange x) {
    Value rank = convert(b, totalOrderKey(b, x[0]), i64, op.sign(0));
    if (op.sign(0) == Sign::Unsigned)
      rank = b.add(rank, b.integer(i64, INT32_MIN));
    if (!wantsLargest)
      rank = b.make<arith::XOrIOp>(rank, b.integer(i64, -1));
    Value position = convert(b, linalg::IndexOp::create(b, rankOf(input) - 1), i64);
    return b.add(b.make<arith::ShLIOp>(rank, b.integer(i64, 32)),
                 b.make<arith::SubIOp>(b.integer(i64, INT32_MAX), position));
  });
}

/// The `k` largest of each row of distinct keys, in order. Each is the largest below the last.
static FailureOr<Values> selectKeys(HloOp &op, Value keys, int64_t k) {
  Builder &b = op.b;
  Type i64 = b.getI64Type();
  int64_t dim = rankOf(keys) - 1;
  Sizes sizes = op.table.sizes(keys), rows(ArrayRef(sizes).drop_back());
  AffineMap all = b.getMultiDimIdentityMap(dim + 1), byRow = all.dropResult(dim);
  sizes.back() = b.getIndexAttr(k);
  Values inits = {b.zeros(sizes, i64), b.fill(rows, b.integer(i64, INT64_MAX))};
  return buildFor(op.importer, sizes.back(), inits, [&](Value step, ValueRange carried) {
    Value lowest = b.integer(i64, INT64_MIN);
    Value next = b.accumulate(
        {keys, carried[1]}, b.fill(rows, lowest), {all, byRow, byRow}, [&](ValueRange x) {
          Value isLeft = b.make<arith::CmpIOp>(arith::CmpIPredicate::slt, x[0], x[1]);
          return Values{
              b.make<arith::MaxSIOp>(x[2], b.make<arith::SelectOp>(isLeft, x[0], lowest))};
        })[0];
    Sizes offsets = b.sizes(Dims(dim, 0)), column = rows;
    offsets.push_back(step);
    column.push_back(b.getIndexAttr(1));
    return Values{b.insertSlice(b.reshape(next, column), carried[0], offsets), next};
  });
}

static LogicalResult yieldSelected(HloOp &op, int64_t k, bool wantsLargest) {
  Builder &b = op.b;
  Value input = op.operands[0];
  KINA_TRY(op.table.requireAtMost(b.getIndexAttr(k), op.table.sizes(input).back(), kFitRule));
  KINA_TRY(op.table.requireAtMost(op.table.sizes(input).back(), b.getIndexAttr(INT32_MAX),
                                  "positions must fit in i32"));
  FailureOr<Values> keys = selectKeys(op, buildKeys(op, input, wantsLargest), k);
  KINA_TRY(keys);
  Sizes sizes = op.table.sizes(input);
  sizes.back() = b.getIndexAttr(k);
  Value positions = b.elementwise(op.table.record(keys->front(), sizes), [&](ValueRange x) {
    Type i32 = b.getI32Type();
    return b.make<arith::SubIOp>(b.integer(i32, INT32_MAX), convert(b, x[0], i32));
  });
  Values indices;
  for (int64_t dim = 0; dim < rankOf(input) - 1; ++dim)
    indices.push_back(iota(b, sizes, dim, b.getIndexType()));
  indices.push_back(convertElements(b, positions, b.getIndexType()));
  Value values = GatherOp::create(b, tensorType(sizes, getElementTypeOrSelf(input)), input, indices,
                                  otherDims({}, rankOf(input)));
  return op.yield({op.table.record(values, sizes), positions});
}

static LogicalResult lowerTopK(HloOp &op) {
  Builder &b = op.b;
  Value input = op.operands[0];
  int64_t dim = rankOf(input) - 1;
  KINA_REQUIRE(dim >= 0 && !isa<ComplexType>(op.declaredElement(0)),
               "needs real elements and at least one dimension");
  FailureOr<Sizes> k = readK(op, 1, "k");
  KINA_TRY(k);
  bool wantsLargest = op.flag("largest", true);
  int64_t count = getConstantIntValue(k->front()).value_or(0);
  Type element = op.declaredElement(0);
  if (count >= 1 && count <= kSelectionLimit && element.isIntOrFloat() &&
      element.getIntOrFloatBitWidth() <= 32)
    return yieldSelected(op, count, wantsLargest);
  Value positions = iota(b, op.table.sizes(input), dim, op.resultElement(1));
  StringRef direction = wantsLargest ? "GT" : "LT";
  Values sorted = sort(op, {input, positions}, dim, [&](ValueRange x) {
    Value left = totalOrderKey(b, x[0]);
    return Values{compareScalars(b, direction, left, totalOrderKey(b, x[2]), op.sign(0))};
  });
  return yieldFirst(op, sorted, dim, k);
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
