#include "import/common/Structure.h"

namespace kina {

LogicalResult checkStructure(Operation *root) {
  DenseSet<Operation *> seen;
  auto check = [&](Operation *op) -> LogicalResult {
    bool branches = op->getNumSuccessors() > 0 || llvm::any_of(op->getRegions(), [](Region &body) {
                      return !body.empty() && !body.hasOneBlock();
                    });
    if (branches && !op->isRegistered())
      return op->emitOpError("cannot branch, nor have a body of several blocks");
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
