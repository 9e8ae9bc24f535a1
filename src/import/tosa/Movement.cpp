// Constants, and the ops that only move elements. Upstream lowers these for constant shapes alone.
#include "core/build/Pieces.h"
#include "import/common/Constants.h"
#include "import/common/Indices.h"
#include "import/tosa/TosaOp.h"

namespace kina::from_tosa {

static LogicalResult lowerConst(TosaOp &op) {
  Attribute values = op.source->getAttr("values");
  if (auto integers = dyn_cast<DenseIntElementsAttr>(values);
      integers && integers.getElementType().isInteger(48))
    values = integers.mapValues(op.b.getI64Type(), [](const APInt &bits) { return bits.sext(64); });
  FailureOr<Value> constant = buildConstant(op.b, values, op.source);
  KINA_TRY(constant);
  return op.yield(*constant);
}

static LogicalResult lowerIdentity(TosaOp &op) { return op.yield(op.operand(0)); }

static LogicalResult lowerConcat(TosaOp &op) {
  Values inputs = op.importer.lookup(op.source->getOperands());
  if (inputs.empty())
    return op.fail("needs an input");
  FailureOr<int64_t> axis = op.axis();
  KINA_TRY(axis);
  for (Value input : inputs)
    if (rankOf(input) != rankOf(inputs[0]) || getElementTypeOrSelf(input) != op.element(0))
      return op.fail("needs inputs of one rank and element type");
  FailureOr<Value> joined = buildConcat(op.b, op.table, inputs, *axis);
  KINA_TRY(joined);
  return op.yield(*joined);
}

static LogicalResult lowerPad(TosaOp &op) {
  Builder &b = op.b;
  Sizes sizes = op.table.sizes(op.operand(0)), low, high;
  FailureOr<Sizes> padding = op.shape(1, 2 * sizes.size());
  KINA_TRY(padding);
  FailureOr<Value> filler = op.scalar(2);
  KINA_TRY(filler);
  if (filler->getType() != op.element(0))
    return op.refuseTypes();
  for (OpFoldResult amount : *padding)
    KINA_TRY(op.table.requireValid(amount));
  for (auto [dim, size] : llvm::enumerate(sizes)) {
    low.push_back((*padding)[2 * dim]);
    high.push_back((*padding)[2 * dim + 1]);
    size = b.addSizes(size, b.addSizes(low.back(), high.back()));
  }
  KINA_TRY(op.table.requireValid(sizes));
  Value padded = tensor::PadOp::create(b, Type(), op.operand(0), low, high, *filler);
  return op.yield(op.table.record(padded, sizes));
}

static bool isMinusOne(OpFoldResult size) { return getConstantIntValue(size) == -1; }

static LogicalResult lowerReshape(TosaOp &op) {
  Builder &b = op.b;
  RankedTensorType declared = tensorTypeOf(op.source->getResult(0));
  FailureOr<Sizes> sizes = op.shape(1, declared.getRank());
  KINA_TRY(sizes);
  OpFoldResult count = b.product(op.table.sizes(op.operand(0)));
  OpFoldResult *inferred = llvm::find_if(*sizes, isMinusOne);
  if (inferred != sizes->end())
    *inferred = b.getIndexAttr(1);
  KINA_TRY(op.table.requireValid(*sizes));
  if (inferred != sizes->end()) {
    Value others = b.index(b.product(*sizes));
    KINA_TRY(op.table.requireAtMost(b.getIndexAttr(1), foldSize(others), "-1 needs other sizes"));
    *inferred = foldSize(guardedDivide(b, b.index(count), others, Sign::Unsigned));
    // Where the quotient is one of the input's sizes, say so: later ops then need no checks.
    for (OpFoldResult size : op.table.sizes(op.operand(0)))
      if (op.table.areEqual(b.multiplySizes(size, foldSize(others)), count))
        *inferred = size;
  }
  KINA_TRY(op.table.requireEqual(count, b.product(*sizes), "the element count must not change"));
  return op.yield(b.reshape(op.operand(0), *sizes));
}

static LogicalResult lowerReverse(TosaOp &op) {
  FailureOr<int64_t> axis = op.axis();
  KINA_TRY(axis);
  return op.yield(op.b.reverse(op.operand(0), *axis));
}

static LogicalResult lowerSlice(TosaOp &op) {
  Builder &b = op.b;
  Sizes whole = op.table.sizes(op.operand(0));
  FailureOr<Sizes> starts = op.shape(1, whole.size());
  KINA_TRY(starts);
  FailureOr<Sizes> sizes = op.shape(2, whole.size());
  KINA_TRY(sizes);
  for (auto [start, size, limit] : llvm::zip_equal(*starts, *sizes, whole)) {
    KINA_TRY(op.table.requireAtMost(b.getIndexAttr(0), start, "a start must not be negative"));
    OpFoldResult rest = b.subtractSizes(limit, start);
    size = isMinusOne(size) ? rest : size;
    KINA_TRY(op.table.requireAtMost(b.getIndexAttr(0), size, "sizes must not be negative"));
    KINA_TRY(op.table.requireAtMost(size, rest, "the slice must lie within the input"));
  }
  if (llvm::any_of(*sizes, isZeroInteger))
    return op.fail("needs sizes that are not 0");
  return op.yield(b.slice(op.operand(0), *starts, *sizes));
}

/// A broadcast that puts a dimension of copies before each that is repeated, and a reshape.
static LogicalResult lowerTile(TosaOp &op) {
  Builder &b = op.b;
  Sizes sizes = op.table.sizes(op.operand(0)), spread;
  FailureOr<Sizes> multiples = op.shape(1, sizes.size());
  KINA_TRY(multiples);
  Dims dims;
  for (auto [size, multiple] : llvm::zip_equal(sizes, *multiples)) {
    if (!isOneInteger(size) && !isOneInteger(multiple))
      spread.push_back(multiple);
    dims.push_back(spread.size());
    spread.push_back(isOneInteger(size) ? multiple : size);
  }
  KINA_TRY(op.table.requireValid(spread));
  Value copies = b.broadcast(op.operand(0), spread, dims);
  if (spread.size() == sizes.size())
    return op.yield(copies);
  for (auto [size, multiple] : llvm::zip_equal(sizes, *multiples))
    size = b.multiplySizes(size, multiple);
  return op.yield(b.reshape(copies, sizes));
}

static LogicalResult lowerTranspose(TosaOp &op) {
  Dims order(op.source->getAttrOfType<DenseI32ArrayAttr>("perms").asArrayRef());
  int64_t rank = rankOf(op.operand(0));
  if (std::ssize(order) != rank || !areDistinctDims(order, rank))
    return op.fail("needs a permutation of its input's dimensions");
  return op.yield(op.b.transpose(op.operand(0), order));
}

/// The indices into the first two dimensions of the first operand.
static FailureOr<Values> batchedIndices(TosaOp &op) {
  Builder &b = op.b;
  Value positions =
      checkedIndices(b, op.table, op.operand(1), op.table.size(op.operand(0), 1), /*wraps=*/false);
  Sizes sizes = op.table.sizes(positions);
  KINA_TRY(
      op.table.requireEqual(op.table.size(op.operand(0), 0), sizes[0], "the batches must agree"));
  return Values{iota(b, sizes, 0, b.getIndexType()), positions};
}

/// The sizes of the rows that those indices name.
static Sizes indexedSizes(TosaOp &op) {
  Sizes sizes = op.table.sizes(op.operand(1));
  sizes.push_back(op.table.size(op.operand(0), 2));
  return sizes;
}

static LogicalResult lowerGather(TosaOp &op) {
  FailureOr<Values> indices = batchedIndices(op);
  KINA_TRY(indices);
  Sizes sizes = indexedSizes(op);
  Value rows = GatherOp::create(op.b, tensorType(sizes, op.element(0)), op.operand(0), *indices,
                                ArrayRef<int64_t>{0, 1});
  return op.yield(op.table.record(rows, sizes));
}

static LogicalResult lowerScatter(TosaOp &op) {
  Builder &b = op.b;
  Value target = op.operand(0), updates = op.operand(2);
  Type element = op.element(0);
  if (op.element(2) != element)
    return op.refuseTypes();
  FailureOr<Values> indices = batchedIndices(op);
  KINA_TRY(indices);
  KINA_TRY(op.table.conform(updates, indexedSizes(op), "there must be a row for each index"));
  auto scatter =
      ScatterOp::create(b, target.getType(), target, *indices, updates, ArrayRef<int64_t>{0, 1});
  auto replace = [](ValueRange x) { return Values{x[1]}; };
  scatter.getBody().push_back(buildScalarBody(b, {element, element}, replace).release());
  return op.yield(op.table.record(scatter.getResult(0), op.table.sizes(target)));
}

void addMovementRules(Rules &rules) {
  rules.insert({
      {"concat", {lowerConcat, kTakesUnsigned}},
      {"const", {lowerConst, kTakesUnsigned}},
      {"gather", {lowerGather, kTakesUnsigned}},
      {"identity", {lowerIdentity, kTakesUnsigned}},
      {"pad", {lowerPad, kTakesUnsigned}},
      {"reshape", {lowerReshape, kTakesUnsigned}},
      {"reverse", {lowerReverse, kTakesUnsigned}},
      {"scatter", {lowerScatter, kTakesUnsigned}},
      {"slice", {lowerSlice, kTakesUnsigned}},
      {"tile", {lowerTile, kTakesUnsigned}},
      {"transpose", {lowerTranspose, kTakesUnsigned}},
  });
}

} // namespace kina::from_tosa
