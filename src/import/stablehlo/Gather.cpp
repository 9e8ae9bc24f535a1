#include "import/stablehlo/Addressing.h"
#include "import/stablehlo/Shapes.h"
#include "import/stablehlo/Slicing.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace kina::hlo {

constexpr FieldNames kGatherFields = {"offset_dims", "collapsed_slice_dims",
                                      "operand_batching_dims", "start_indices_batching_dims",
                                      "start_index_map"};

/// The window's size along each operand dimension.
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
      offsets.push_back(clampStart(b, a->start(dim, {}), size, (*window)[dim]));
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

void addGatherRules(Rules &rules) {
  rules.insert({
      {"dynamic_gather", {3, 1, lowerGather}},
      {"gather", {2, 1, lowerGather}},
      {"torch_index_select", {2, 1, lowerTorchIndexSelect}},
  });
}

} // namespace kina::hlo
