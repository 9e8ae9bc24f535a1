#include "autodiff/Simplify.h"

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

/// Whether the op's results can be removed one by one.
bool isSeparable(Operation *op) { return isa<scf::IfOp, CheckpointOp>(op) || Loop::match(op); }

class DeadCode {
public:
  void remove(func::FuncOp function) {
    function.getBody().walk([&](Operation *op) {
      if (hasOwnEffect(op) || isa<func::ReturnOp>(op))
        markOp(op);
    });
    while (!pending.empty())
      markSourcesOf(pending.pop_back_val());
    sweep(function.front());
  }

private:
  void mark(ValueRange values) {
    for (Value value : values)
      if (liveValues.insert(value).second)
        pending.push_back(value);
  }

  void markOp(Operation *op) {
    if (isa<func::FuncOp>(op) || !liveOps.insert(op).second)
      return;
    markOp(op->getParentOp());
    if (std::optional<Loop> loop = Loop::match(op)) {
      mark(op->getOperands().drop_back(loop->carryCount()));
      if (Block *test = loop->test())
        mark(test->back().getOperand(0));
      return;
    }
    mark(op->getOperands());
    if (!isSeparable(op))
      for (Region &region : op->getRegions())
        markOp(&region.front().back());
  }

  void markSourcesOf(Value value) {
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      std::optional<Loop> loop = Loop::match(argument.getOwner()->getParentOp());
      if (std::optional<unsigned> carry = loop ? loop->carryOf(argument) : std::nullopt)
        mark(loop->result(*carry));
      return;
    }
    Operation *op = value.getDefiningOp();
    unsigned position = cast<OpResult>(value).getResultNumber();
    markOp(op);
    if (std::optional<Loop> loop = Loop::match(op))
      mark({loop->init(position).get(), loop->next(position).get()});
    else if (isSeparable(op))
      for (Region &region : op->getRegions())
        mark(region.front().back().getOperand(position));
  }

  void sweep(Block &block) {
    auto ops = llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
    for (Operation *op : llvm::reverse(ops)) {
      if (!liveOps.contains(op)) {
        op->erase();
      } else if (isSeparable(op)) {
        narrow(op);
      } else {
        for (Region &region : op->getRegions())
          sweep(region.front());
      }
    }
  }

  void narrow(Operation *op) {
    bool isLoop = Loop::match(op).has_value();
    SmallVector<Value> kept = llvm::filter_to_vector(
        ValueRange(op->getResults()), [&](Value result) { return liveValues.contains(result); });
    // Every list that goes with the results ends with them.
    auto deadAmong = [&](unsigned size) {
      BitVector dead(size);
      for (auto [i, result] : llvm::enumerate(op->getResults()))
        dead[size - op->getNumResults() + i] = !liveValues.contains(result);
      return dead;
    };
    for (Region &region : op->getRegions()) {
      for (Block &block : region) {
        block.back().eraseOperands(deadAmong(block.back().getNumOperands()));
        sweep(block);
        if (isLoop)
          block.eraseArguments(deadAmong(block.getNumArguments()));
      }
    }
    if (kept.size() == op->getNumResults())
      return;
    if (isLoop)
      op->eraseOperands(deadAmong(op->getNumOperands()));
    Operation *narrowed = rebuild(op, op->getOperands(), ValueRange(kept).getTypes());
    for (auto [old, result] : llvm::zip_equal(kept, narrowed->getResults()))
      old.replaceAllUsesWith(result);
    op->erase();
  }

  DenseSet<Operation *> liveOps;
  DenseSet<Value> liveValues;
  SmallVector<Value> pending;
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

void removeDeadCode(func::FuncOp function) { DeadCode().remove(function); }

} // namespace kina::autodiff
