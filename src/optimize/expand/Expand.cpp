#include "optimize/expand/Expand.h"

#include "optimize/expand/Expansions.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kina {

static bool hasNoElements(Type type) {
  return llvm::is_contained(cast<ShapedType>(type).getShape(), 0);
}

static FailureOr<expand::Values> buildReplacement(expand::LoopBuilder &b, Operation *op) {
  using namespace expand;
  if (auto lapack = dyn_cast<LapackOp>(op))
    return expandLapack(b, lapack);
  // Each result of these ops is shaped like the operand at its position.
  ValueRange models = op->getOperands().drop_front(isa<TriangularSolveOp>(op) ? 1 : 0);
  if (hasNoElements(models[0].getType()))
    return Values(models.take_front(op->getNumResults()));
  return llvm::TypeSwitch<Operation *, FailureOr<Values>>(op)
      .Case([&](ScatterOp scatter) { return expandScatter(b, scatter); })
      .Case([&](ScanOp scan) { return expandScan(b, scan); })
      .Case([&](SortOp sort) { return expandSort(b, sort); })
      .Case([&](SelectAndScatterOp select) { return expandSelectAndScatter(b, select); })
      .Case([&](FftOp fft) { return expandFft(b, fft); })
      .Case([&](CholeskyOp cholesky) { return expandCholesky(b, cholesky); })
      .Case([&](TriangularSolveOp solve) { return expandTriangularSolve(b, solve); });
}

LogicalResult expandStructuredOps(ModuleOp module) {
  WalkResult walk = module.walk([](Operation *op) {
    if (!isa<ScatterOp, ScanOp, SortOp, SelectAndScatterOp, FftOp, CholeskyOp, TriangularSolveOp,
             LapackOp>(op))
      return WalkResult::advance();
    if (isOpTriviallyDead(op)) { // A call of the runtime would count as an effect, and stay.
      op->erase();
      return WalkResult::advance();
    }
    expand::LoopBuilder b(op);
    FailureOr<expand::Values> values = buildReplacement(b, op);
    if (failed(values))
      return WalkResult::interrupt();
    for (auto [result, value] : llvm::zip_equal(op->getResults(), *values))
      result.replaceAllUsesWith(b.castShape(value, result.getType()));
    op->erase();
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

} // namespace kina
