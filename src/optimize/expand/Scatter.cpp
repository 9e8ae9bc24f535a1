// One step for each index, in order, which combines a whole slice if the index is in range.
#include "optimize/expand/Expansions.h"

namespace kina::expand {

Values expandScatter(LoopBuilder &b, ScatterOp op) {
  if (llvm::is_contained(tensorTypeOf(op.getUpdates()[0]).getShape(), 0))
    return op.getTargets();
  Sizes targetSizes = b.sizes(op.getTargets()[0]);
  auto combine = [&](ValueRange elements) { return b.inlineBlock(op.getBody().front(), elements); };

  auto step = [&](const Place &position, ValueRange targets) {
    Values indices = b.read(op.getIndices(), position);
    Place to, from = position;
    Value isInRange = b.integer(b.getI1Type(), 1);
    for (auto [dim, size] : llvm::enumerate(targetSizes)) {
      const int64_t *axis = llvm::find(op.getAxes(), int64_t(dim));
      if (axis != op.getAxes().end()) {
        to.push_back(indices[axis - op.getAxes().begin()]);
        isInRange = b.both(isInRange, b.isBelow(to.back(), size));
      } else {
        // A slice of one element is better off as a scalar.
        to.push_back(isOneInteger(size) ? b.index(0) : Value());
        from.push_back(to.back());
      }
    }
    return b.when(isInRange, targets, [&] {
      Values old = b.read(targets, to);
      return b.write(b.update(old, b.read(op.getUpdates(), from), combine), targets, to);
    });
  };
  return b.loopNest(b.sizes(op.getIndices()[0]), op.getTargets(), step);
}

} // namespace kina::expand
