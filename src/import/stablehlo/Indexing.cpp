// Gather and scatter.
#include "import/stablehlo/ScalarBody.h"
#include "import/stablehlo/Shapes.h"
#include "import/stablehlo/Slicing.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace kina::hlo {
namespace {

/// The names of one op's dimension numbers.
struct FieldNames {
  StringRef window, collapsed, batching, indexBatching, startMap;
};
constexpr FieldNames kGatherFields = {"offset_dims", "collapsed_slice_dims",
                                      "operand_batching_dims", "start_indices_batching_dims",
                                      "start_index_map"};
constexpr FieldNames kScatterFields = {"update_window_dims", "inserted_window_dims",
                                       "input_batching_dims", "scatter_indices_batching_dims",
                                       "scatter_dims_to_operand_dims"};

/// How indices address an operand. A gather's result and a scatter's updates are both "slices":
/// their dimensions are the indices' batch dimensions and the window's, interleaved.
class Addressing {
public:
  static FailureOr<Addressing> read(HloOp &op, const FieldNames &names, unsigned indexOperand);

  /// Chooses the operand dimensions that need an index tensor, given the window's size in each.
  void chooseAxes(ArrayRef<OpFoldResult> windowSizes, bool clamps);
  /// One index tensor for each of `axes`.
  Values buildIndices();
  /// For each dimension of the core op's slices, the one of StableHLO's that it is.
  Dims coreOrder() const;
  /// The start along an operand dimension, when there is only one index vector.
  Value onlyStart(int64_t dim) const;

  Dims sliceWindowDims, sliceBatchDims;
  /// The operand dimensions that `sliceWindowDims` run along.
  Dims windowDims;
  Dims batchingDims, startDims, axes;
  Sizes batchSizes;

private:
  explicit Addressing(HloOp &op) : op(&op) {}
  LogicalResult checkBatching();
  Value buildIndex(int64_t axis, ArrayRef<OpFoldResult> sizes, std::optional<int64_t> windowLoop);

  HloOp *op;
  Value indices;
  Sign sign = Sign::Signed;
  int64_t vectorDim = 0;
  Dims indexBatchingDims;
  Sizes window;
  bool clampsStarts = false;
};

FailureOr<Addressing> Addressing::read(HloOp &op, const FieldNames &names, unsigned indexOperand) {
  Addressing a(op);
  int64_t rank = rankOf(op.operands[0]), indexRank = rankOf(op.operands[indexOperand]);
  a.indices = op.operands[indexOperand];
  a.sign = op.sign(indexOperand);
  a.vectorDim = op.integer("index_vector_dim", 0);
  a.sliceWindowDims = op.integers(names.window);
  a.batchingDims = op.integers(names.batching);
  a.indexBatchingDims = op.integers(names.indexBatching);
  a.startDims = op.integers(names.startMap);
  KINA_REQUIRE(op.declaredElement(indexOperand).isIntOrIndex(), "needs integer indices");
  KINA_REQUIRE(a.vectorDim >= 0 && a.vectorDim <= indexRank, "has index_vector_dim out of range");

  Dims dropped = concatenate(op.integers(names.collapsed), a.batchingDims);
  KINA_REQUIRE(areDistinctDims(dropped, rank), "needs distinct operand dimensions in " +
                                                   names.collapsed + " and " + names.batching);
  KINA_REQUIRE(areDistinctDims(concatenate(a.startDims, a.batchingDims), rank),
               "needs distinct operand dimensions in " + names.startMap + " and " + names.batching);
  a.windowDims = otherDims(dropped, rank);
  a.batchSizes = pick(op.table.sizes(a.indices), otherDims(a.vectorDim, indexRank));
  int64_t sliceRank = a.batchSizes.size() + a.windowDims.size();
  KINA_REQUIRE(
      a.sliceWindowDims.size() == a.windowDims.size() && llvm::is_sorted(a.sliceWindowDims) &&
          areDistinctDims(a.sliceWindowDims, sliceRank),
      "needs increasing " + names.window + ", one for each operand dimension that is kept");
  a.sliceBatchDims = otherDims(a.sliceWindowDims, sliceRank);

  OpFoldResult vectorLength =
      a.vectorDim < indexRank ? op.table.size(a.indices, a.vectorDim) : op.b.getIndexAttr(1);
  KINA_TRY(op.table.requireEqual(vectorLength, op.b.getIndexAttr(a.startDims.size()),
                                 "an index vector must be as long as " + names.startMap));
  KINA_TRY(a.checkBatching());
  return a;
}

LogicalResult Addressing::checkBatching() {
  if (batchingDims.size() != indexBatchingDims.size() ||
      !areDistinctDims(indexBatchingDims, rankOf(indices)) ||
      llvm::is_contained(indexBatchingDims, vectorDim))
    return op->fail("needs a distinct batch dimension of the indices for each of the operand's");
  for (auto [dim, indexDim] : llvm::zip_equal(batchingDims, indexBatchingDims))
    KINA_TRY(op->table.requireEqual(op->table.size(op->operands[0], dim),
                                    op->table.size(indices, indexDim),
                                    "batching dimensions must agree in size"));
  return success();
}

void Addressing::chooseAxes(ArrayRef<OpFoldResult> windowSizes, bool clamps) {
  window.assign(windowSizes.begin(), windowSizes.end());
  clampsStarts = clamps;
  for (auto [dim, size] : llvm::enumerate(op->table.sizes(op->operands[0]))) {
    // A window as large as its dimension can start only at 0, if starts are clamped.
    bool isWhole = llvm::is_contained(windowDims, dim) && op->table.areEqual(window[dim], size) &&
                   (clamps || !llvm::is_contained(startDims, dim));
    if (!isWhole)
      axes.push_back(dim);
  }
}

Dims Addressing::coreOrder() const {
  Dims indexed, whole;
  for (auto [dim, sliceDim] : llvm::zip_equal(windowDims, sliceWindowDims))
    (llvm::is_contained(axes, dim) ? indexed : whole).push_back(sliceDim);
  return concatenate(sliceBatchDims, indexed, whole);
}

Value Addressing::onlyStart(int64_t dim) const {
  Builder &b = op->b;
  const int64_t *found = llvm::find(startDims, dim);
  if (found == startDims.end())
    return b.index(0);
  Values read(rankOf(indices), b.index(found - startDims.begin()));
  return toIndex(b, b.make<tensor::ExtractOp>(indices, read), sign);
}

Value Addressing::buildIndex(int64_t axis, ArrayRef<OpFoldResult> sizes,
                             std::optional<int64_t> windowLoop) {
  Builder &b = op->b;
  for (auto [dim, indexDim] : llvm::zip_equal(batchingDims, indexBatchingDims))
    if (dim == axis)
      return iota(b, sizes, indexDim - (indexDim > vectorDim), b.getIndexType());
  const int64_t *found = llvm::find(startDims, axis);
  if (found == startDims.end())
    return windowLoop ? iota(b, sizes, *windowLoop, b.getIndexType())
                      : b.zeros(sizes, b.getIndexType());
  AffineMap read = b.projection(sizes.size(), otherDims({}, batchSizes.size()));
  if (vectorDim < rankOf(indices))
    read = read.insertResult(b.getAffineConstantExpr(found - startDims.begin()), vectorDim);
  OpFoldResult size = op->table.size(op->operands[0], axis);
  return b.map(sizes, indices, read, [&](ValueRange x) {
    Value start = toIndex(b, x[0], sign);
    if (!windowLoop || isOneInteger(window[axis]))
      return Values{start};
    if (clampsStarts)
      start = b.index(clampStart(b, start, size, window[axis]));
    return Values{b.add(start, linalg::IndexOp::create(b, *windowLoop))};
  })[0];
}

Values Addressing::buildIndices() {
  Sizes sizes = batchSizes;
  SmallVector<std::optional<int64_t>> windowLoops;
  for (int64_t axis : axes) {
    bool isWindow = llvm::is_contained(windowDims, axis);
    windowLoops.push_back(isWindow ? std::optional<int64_t>(sizes.size()) : std::nullopt);
    if (isWindow)
      sizes.push_back(window[axis]);
  }
  Values result;
  for (auto [axis, loop] : llvm::zip_equal(axes, windowLoops))
    result.push_back(buildIndex(axis, sizes, loop));
  return result;
}

} // namespace

/// The window's size along each operand dimension, as static as the result's type makes it.
static FailureOr<Sizes> readSliceSizes(HloOp &op, const Addressing &addressing) {
  Builder &b = op.b;
  Sizes operandSizes = op.table.sizes(op.operands[0]);
  FailureOr<Sizes> sizes = op.operands.size() == 3 ? op.sizesFrom(2, operandSizes.size())
                                                   : b.sizes(op.integers("slice_sizes"));
  KINA_TRY(sizes);
  KINA_REQUIRE(sizes->size() == operandSizes.size(), "needs a slice size for each dimension");
  for (auto [dim, size] : llvm::enumerate(*sizes)) {
    KINA_TRY(op.table.requireAtMost(b.getIndexAttr(0), size, "a slice size must not be negative"));
    if (!llvm::is_contained(addressing.windowDims, dim))
      KINA_TRY(op.table.requireAtMost(size, b.getIndexAttr(1), "a collapsed size must be 0 or 1"));
    KINA_TRY(op.table.requireAtMost(size, operandSizes[dim], "the slice must fit in the operand"));
  }
  return sizes;
}

static LogicalResult lowerGather(HloOp &op) {
  Builder &b = op.b;
  Value operand = op.operands[0];
  FailureOr<Addressing> a = Addressing::read(op, kGatherFields, 1);
  KINA_TRY(a);
  FailureOr<Sizes> window = readSliceSizes(op, *a);
  KINA_TRY(window);
  Dims collapsed = otherDims(a->windowDims, rankOf(operand));
  if (a->batchSizes.empty() && llvm::all_of(pick(*window, collapsed), isOneInteger)) {
    Sizes offsets;
    for (auto [dim, size] : llvm::enumerate(op.table.sizes(operand)))
      offsets.push_back(clampStart(b, a->onlyStart(dim), size, (*window)[dim]));
    return op.yield(
        b.reshape(sliceOf(op, operand, offsets, *window), pick(*window, a->windowDims)));
  }

  Sizes sizes(a->batchSizes.size() + a->windowDims.size());
  for (auto [dim, size] : llvm::zip_equal(a->sliceBatchDims, a->batchSizes))
    sizes[dim] = size;
  for (auto [dim, operandDim] : llvm::zip_equal(a->sliceWindowDims, a->windowDims))
    sizes[dim] = (*window)[operandDim];
  a->chooseAxes(*window, /*clamps=*/true);
  if (a->axes.empty())
    return op.yieldIfBuilt(broadcastOrStretch(op, operand, sizes, a->sliceWindowDims));
  Values indices = a->buildIndices();
  Sizes coreSizes = op.table.sizes(indices[0]);
  coreSizes.append(pick(op.table.sizes(operand), otherDims(a->axes, rankOf(operand))));
  Value gathered = GatherOp::create(b, tensorType(coreSizes, getElementTypeOrSelf(operand)),
                                    operand, indices, a->axes);
  op.table.record(gathered, coreSizes);
  return op.yield(b.transpose(gathered, invertPermutationVector(a->coreOrder())));
}

/// Checks the updates' shape, and gives the window's size along each operand dimension.
static FailureOr<Sizes> checkUpdates(HloOp &op, const Addressing &a,
                                     MutableArrayRef<Value> updates) {
  KINA_TRY(op.table.unify(updates, "its updates must have the same shape"));
  KINA_REQUIRE(size_t(rankOf(updates[0])) == a.batchSizes.size() + a.windowDims.size(),
               "needs updates with the indices' batch dimensions and the window's");
  Sizes sizes = op.table.sizes(updates[0]), window(rankOf(op.operands[0]), op.b.getIndexAttr(1));
  for (auto [dim, size] : llvm::zip_equal(a.sliceBatchDims, a.batchSizes))
    KINA_TRY(op.table.requireEqual(sizes[dim], size, "there must be an update for each index"));
  for (auto [dim, operandDim] : llvm::zip_equal(a.sliceWindowDims, a.windowDims)) {
    window[operandDim] = sizes[dim];
    KINA_TRY(op.table.requireAtMost(sizes[dim], op.table.size(op.operands[0], operandDim),
                                    "the update window must fit in the input"));
  }
  return window;
}

static LogicalResult lowerScatter(HloOp &op) {
  Builder &b = op.b;
  unsigned count = op.resultTypes.size();
  KINA_REQUIRE(op.operands.size() == 2 * count + 1,
               "needs indices, and an input and updates for each result");
  for (unsigned i = 0; i < count; ++i)
    KINA_REQUIRE(op.declaredElement(i) == op.declaredElement(count + 1 + i),
                 "needs updates of its inputs' element types");
  MutableArrayRef<Value> operands(op.operands);
  KINA_TRY(op.table.unify(operands.take_front(count), "its inputs must have the same shape"));
  FailureOr<Addressing> a = Addressing::read(op, kScatterFields, count);
  KINA_TRY(a);
  FailureOr<Sizes> window = checkUpdates(op, *a, operands.take_back(count));
  KINA_TRY(window);
  FailureOr<Combiner> combiner = Combiner::lower(op, op.source->getRegion(0), count);
  KINA_TRY(combiner);
  Values targets = combiner->promote(op, ValueRange(op.operands).take_front(count));
  Values updates = combiner->promote(op, ValueRange(op.operands).take_back(count));

  a->chooseAxes(*window, /*clamps=*/false);
  Values indices = a->buildIndices();
  for (Value &update : updates)
    update = b.transpose(update, a->coreOrder());
  Sizes sizes = op.table.sizes(targets[0]), coreSizes = sizes;
  Dims axes = a->axes;
  if (axes.empty()) {
    // Every update covers the whole input, so a new dimension of size 1 takes the index.
    coreSizes.insert(coreSizes.begin(), b.getIndexAttr(1));
    for (Value &target : targets)
      target = b.reshape(target, coreSizes);
    indices = {b.zeros(a->batchSizes, b.getIndexType())};
    axes = {0};
  }
  auto scatter =
      ScatterOp::create(b, ValueRange(targets).getTypes(), targets, indices, updates, axes);
  scatter.getBody().push_back(combiner->body.release());
  return op.yield(llvm::map_to_vector(scatter.getResults(), [&](Value result) {
    op.table.record(result, coreSizes);
    return a->axes.empty() ? b.reshape(result, sizes) : result;
  }));
}

static LogicalResult lowerTorchIndexSelect(HloOp &op) {
  Builder &b = op.b;
  Value input = op.operands[0], index = op.operands[1];
  int64_t rank = rankOf(input), dim = op.integer("dim"), batch = op.integer("batch_dims", 0);
  dim += dim < 0 ? rank : 0;
  batch += batch < 0 ? rankOf(index) : 0;
  KINA_REQUIRE(batch >= 0 && batch <= dim && dim < rank && batch <= rankOf(index),
               "needs batch_dims <= dim, both within the operands' ranks");
  KINA_REQUIRE(op.declaredElement(1).isIntOrIndex(), "needs integer indices");
  Sizes indexSizes = op.table.sizes(index), sizes = indexSizes;
  Values indices;
  Dims axes = concatenate(otherDims({}, batch), dim);
  for (int64_t i = 0; i < batch; ++i) {
    KINA_TRY(op.table.requireEqual(op.table.size(input, i), indexSizes[i],
                                   "batch dimensions must agree in size"));
    indices.push_back(iota(b, indexSizes, i, b.getIndexType()));
  }
  indices.push_back(
      b.elementwise(index, [&](ValueRange x) { return toIndex(b, x[0], op.sign(1)); }));
  sizes.append(pick(op.table.sizes(input), otherDims(axes, rank)));
  Value gathered =
      GatherOp::create(b, tensorType(sizes, getElementTypeOrSelf(input)), input, indices, axes);
  // The input's dimensions between the batch and `dim` go before the index's own.
  Dims order = otherDims({}, sizes.size());
  std::rotate(order.begin() + batch, order.begin() + rankOf(index),
              order.begin() + rankOf(index) + dim - batch);
  return op.yield(b.transpose(op.table.record(gathered, sizes), order));
}

void addIndexingRules(Rules &rules) {
  rules.insert({
      {"dynamic_gather", {3, 1, lowerGather}},
      {"gather", {2, 1, lowerGather}},
      {"scatter", {atLeast(3), atLeast(1), lowerScatter, 1}},
      {"torch_index_select", {2, 1, lowerTorchIndexSelect}},
  });
}

} // namespace kina::hlo
