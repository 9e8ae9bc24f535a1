// The dimension numbers that gather and scatter share.
#pragma once

#include "import/stablehlo/HloOp.h"

namespace kina::hlo {

/// The names of one op's dimension numbers.
struct FieldNames {
  StringRef window, collapsed, batching, indexBatching, startMap;
};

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
  /// The unclamped start along an operand dimension, for the index vector at `batchIndex`.
  Value start(int64_t dim, ValueRange batchIndex) const;

  Dims sliceWindowDims, sliceBatchDims;
  /// The operand dimensions that `sliceWindowDims` run along.
  Dims windowDims;
  Dims batchingDims, startDims, axes;
  Sizes batchSizes;

private:
  explicit Addressing(HloOp &op) : op(&op) {}
  LogicalResult checkBatching();
  /// The batch dimension that an operand dimension is tied to.
  std::optional<int64_t> batchPosition(int64_t dim) const;
  Value buildIndex(int64_t axis, ArrayRef<OpFoldResult> sizes, std::optional<int64_t> windowLoop);

  HloOp *op;
  Value indices;
  Sign sign = Sign::Signed;
  int64_t vectorDim = 0;
  Dims indexBatchingDims;
  Sizes window;
  bool clampsStarts = false;
};

} // namespace kina::hlo
