#include "import/common/Structure.h"

namespace kina {

/// MLIR's verifier lets any op that it does not know end a block. Of those, only a return such as
/// StableHLO's may end a body of MLIR's own ops, and only a function's.
static LogicalResult checkUnknownEnd(Operation *last) {
  Operation *parent = last->getParentOp();
  if (!parent->isRegistered() || parent->hasTrait<OpTrait::NoTerminator>())
    return success();
  auto function = dyn_cast<func::FuncOp>(parent);
  if (!function || last->getName().stripDialect() != "return")
    return last->emitOpError() << "cannot end the body of a " << parent->getName();
  // Tensors are compared on import, where their sizes may be refined.
  auto agree = [](Type given, Type declared) {
    return given == declared || (isa<TensorType>(given) && isa<TensorType>(declared));
  };
  if (!llvm::equal(last->getOperandTypes(), function.getResultTypes(), agree))
    return last->emitOpError() << "does not give the results of @" << function.getName();
  return success();
}

LogicalResult checkStructure(Operation *root) {
  DenseSet<Operation *> seen;
  auto check = [&](Operation *op) -> LogicalResult {
    bool branches = op->getNumSuccessors() > 0 || llvm::any_of(op->getRegions(), [](Region &body) {
                      return !body.empty() && !body.hasOneBlock();
                    });
    if (branches && !op->isRegistered())
      return op->emitOpError("cannot branch, nor have a body of several blocks");
    if (!op->isRegistered() && !op->getNextNode() && failed(checkUnknownEnd(op)))
      return failure();
    for (Value operand : op->getOperands()) {
      // Between blocks, MLIR's own ops may come in any order.
      Operation *definition = operand.getDefiningOp();
      if (definition && !seen.contains(definition) &&
          (!op->isRegistered() || definition->getParentRegion()->hasOneBlock()))
        return op->emitOpError("uses a value before its definition");
    }
    seen.insert(op);
    return success();
  };
  return failure(root->walk([&](Operation *op) { return WalkResult(check(op)); }).wasInterrupted());
}

} // namespace kina
