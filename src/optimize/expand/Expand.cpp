// Hands each op to its expansion in Expansions.h. What comes back is made of slices, generics and
// loops, so it is fused, planned and emitted like any other code, and no target needs a kernel of
// its own for a sort or an FFT.
//
//   before:  y = scatter(t, indices, updates), with a sum
//   after:   y = t;  for k { y[indices[k]] += updates[k] }, or a faster form that its shapes allow

#include "optimize/expand/Expand.h"

#include "core/Lapack.h"
#include "optimize/expand/Expansions.h"

#include "mlir/IR/Iterators.h"
#include "llvm/ADT/TypeSwitch.h"

namespace kina {

static bool hasNoElements(Type type) {
  return llvm::is_contained(cast<ShapedType>(type).getShape(), 0);
}

static FailureOr<expand::Values> buildReplacement(expand::LoopBuilder &b, Operation *op,
                                                  const CpuTarget *cpu) {
  using namespace expand;
  if (auto lapack = dyn_cast<LapackOp>(op)) {
    if (failed(lapackShapes(lapack)))
      return failure();
    std::optional<Values> inlined = cpu ? inlineLapack(b, lapack) : std::nullopt;
    return inlined ? *inlined : expandLapack(b, lapack);
  }
  // Each result of these ops is shaped like the operand at its position.
  ValueRange models = op->getOperands().drop_front(isa<TriangularSolveOp>(op) ? 1 : 0);
  if (hasNoElements(models[0].getType()))
    return Values(models.take_front(op->getNumResults()));
  return llvm::TypeSwitch<Operation *, FailureOr<Values>>(op)
      .Case([&](ScatterOp scatter) { return expandScatter(b, scatter, cpu); })
      .Case([&](ScanOp scan) { return expandScan(b, scan); })
      .Case([&](SortOp sort) { return expandSort(b, sort, cpu); })
      .Case([&](SelectAndScatterOp select) { return expandSelectAndScatter(b, select); })
      .Case([&](FftOp fft) { return expandFft(b, fft, cpu); })
      .Case([&](CholeskyOp cholesky) { return expandCholesky(b, cholesky, cpu); })
      .Case([&](TriangularSolveOp solve) { return expandTriangularSolve(b, solve, cpu); });
}

static void eraseDeadOps(ModuleOp module) {
  module.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (op->getNumResults() && isOpTriviallyDead(op))
      op->erase();
  });
}

LogicalResult expandStructuredOps(ModuleOp module, const Target &target) {
  // What is asked of an op decides its form, so its dead users go first.
  eraseDeadOps(module);
  bool hasJoined = false;
  WalkResult walk = module.walk([&](Operation *op) {
    if (!isa<ScatterOp, ScanOp, SortOp, SelectAndScatterOp, FftOp, CholeskyOp, TriangularSolveOp,
             LapackOp>(op))
      return WalkResult::advance();
    expand::LoopBuilder b(op);
    if (auto scatter = dyn_cast<ScatterOp>(op);
        scatter && !target.gpu && expand::joinsNextScatter(b, scatter)) {
      hasJoined = true;
      return WalkResult::advance();
    }
    FailureOr<expand::Values> values = buildReplacement(b, op, target.gpu ? nullptr : &target.cpu);
    if (failed(values))
      return WalkResult::interrupt();
    for (auto [result, value] : llvm::zip_equal(op->getResults(), *values))
      result.replaceAllUsesWith(b.castShape(value, result.getType()));
    op->erase();
    return WalkResult::advance();
  });
  if (hasJoined)
    eraseDeadOps(module);
  return failure(walk.wasInterrupted());
}

} // namespace kina
