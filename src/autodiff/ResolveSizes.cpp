// Derivative code often needs only a tensor's sizes, as for a zero or a broadcast. Asking the
// tensor would keep it alive, and inside a loop would put it on a tape. So each size is followed
// back through the ops that pass it on, and through the carries that no step resizes.
//
//   before:  y = map(x), into empty(dim(x, 0));  z = zeros(dim(y, 0))
//   after:   z = zeros(dim(x, 0)), and y is dead unless its elements are read

#include "autodiff/ResolveSizes.h"

#include "autodiff/Loop.h"
#include "core/DeviceOps.h"

namespace kina::autodiff {
namespace {

/// A size: a number or an index value, else a dimension of a tensor.
struct Extent {
  OpFoldResult size;
  Value tensor;
  int64_t dim = 0;

  bool operator==(const Extent &) const = default;
};

class SizeResolver {
public:
  Extent resolve(Value tensor, int64_t dim) {
    RankedTensorType type = tensorTypeOf(tensor);
    if (!type.isDynamicDim(dim))
      return {OpBuilder(type.getContext()).getIndexAttr(type.getDimSize(dim))};
    // While a carry is being resolved, it stands for itself.
    auto [known, isNew] = resolved.try_emplace({tensor, dim}, Extent{{}, tensor, dim});
    if (!isNew)
      return known->second;
    Extent extent = resolveAnew(tensor, dim);
    return resolved[{tensor, dim}] = extent;
  }

private:
  Extent resolve(OpFoldResult size) {
    auto value = dyn_cast<Value>(size);
    auto op = value ? value.getDefiningOp<tensor::DimOp>() : tensor::DimOp();
    return op && op.getConstantIndex() ? resolve(op.getSource(), *op.getConstantIndex())
                                       : Extent{size};
  }

  Extent resolveAnew(Value tensor, int64_t dim) {
    Extent own{{}, tensor, dim};
    if (auto argument = dyn_cast<BlockArgument>(tensor)) {
      Operation *parent = argument.getOwner()->getParentOp();
      // A loop under construction has no terminator yet.
      std::optional<Loop> loop = Loop::match(parent);
      if (!loop || !loop->body().mightHaveTerminator() || argument.getOwner() != &loop->body())
        return own;
      unsigned carry = *loop->carryOf(argument);
      Extent first = resolve(loop->init(carry).get(), dim);
      Extent next = resolve(loop->next(carry).get(), dim);
      return next == own || next == first ? first : own;
    }
    Operation *op = tensor.getDefiningOp();
    unsigned position = cast<OpResult>(tensor).getResultNumber();
    if (std::optional<Loop> loop = Loop::match(op)) {
      Extent inside = resolve(loop->argument(position), dim);
      return inside.tensor == loop->argument(position) ? own : inside;
    }
    if (auto update = dyn_cast<DestinationStyleOpInterface>(op))
      return resolve(update.getDpsInits()[position], dim);
    if (isa<tensor::CastOp, StopGradientOp, ScatterOp, ScanOp, SortOp, FftOp, CholeskyOp,
            SelectAndScatterOp, TransferOp>(op))
      return resolve(op->getOperand(position), dim);
    if (auto empty = dyn_cast<tensor::EmptyOp>(op))
      return resolve(empty.getMixedSizes()[dim]);
    if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
      return resolve(expand.getMixedOutputShape()[dim]);
    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
      return resolve(slice.getMixedSizes()[keptDimOf(slice, dim)]);
    if (auto reshape = dyn_cast<tensor::ReshapeOp>(op))
      if (auto shape = reshape.getShape().getDefiningOp<tensor::FromElementsOp>())
        if (elementOf(shape).isIndex())
          return resolve(shape.getElements()[dim]);
    if (auto gather = dyn_cast<GatherOp>(op); gather && dim < rankOf(gather.getIndices()[0]))
      return resolve(gather.getIndices()[0], dim);
    if (isa<ConvOp>(op) && dim == 0)
      return resolve(op->getOperand(0), dim);
    return own;
  }

  static int64_t keptDimOf(tensor::ExtractSliceOp slice, int64_t dim) {
    llvm::SmallBitVector dropped = slice.getDroppedDims();
    for (int64_t i = 0; i <= dim; ++i)
      dim += dropped[i] ? 1 : 0;
    return dim;
  }

  DenseMap<std::pair<Value, int64_t>, Extent> resolved;
};

} // namespace

void resolveSizes(Block &block) {
  SizeResolver resolver;
  SmallVector<tensor::DimOp> dims;
  block.walk([&](tensor::DimOp dim) { dims.push_back(dim); });
  for (tensor::DimOp dim : dims) {
    if (!dim.getConstantIndex())
      continue;
    Extent extent = resolver.resolve(dim.getSource(), *dim.getConstantIndex());
    if (extent.tensor == dim.getSource())
      continue;
    Builder b(dim);
    dim.replaceAllUsesWith(b.index(extent.size ? extent.size : b.size(extent.tensor, extent.dim)));
  }
}

} // namespace kina::autodiff
