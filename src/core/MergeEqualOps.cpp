// Common subexpression elimination. MLIR's leaves regions out of an op's hash, so it compares each
// pair of generics that differ only in what their bodies capture, as gathers from like tables do.
// That takes time in the square of a model's size.

#include "core/MergeEqualOps.h"

#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "llvm/ADT/DenseSet.h"

namespace kina {

using namespace mlir;

namespace {

struct EqualOps : DenseMapInfo<Operation *> {
  static unsigned getHashValue(Operation *op) {
    auto hashIfOuter = [&](Value value) {
      return op->isAncestor(value.getParentBlock()->getParentOp()) ? llvm::hash_code(0)
                                                                   : hash_value(value);
    };
    llvm::hash_code hash(0);
    op->walk([&](Operation *part) {
      hash = llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                          part, hashIfOuter, OperationEquivalence::ignoreHashValue,
                                          OperationEquivalence::IgnoreLocations));
    });
    return hash;
  }

  static bool isEqual(Operation *left, Operation *right) {
    auto isOp = [](Operation *op) { return op != getEmptyKey() && op != getTombstoneKey(); };
    return left == right || (isOp(left) && isOp(right) &&
                             OperationEquivalence::isEquivalentTo(
                                 left, right, OperationEquivalence::IgnoreLocations));
  }
};

/// The ops whose results the one at hand may use.
using EarlierOps = DenseSet<Operation *, EqualOps>;

} // namespace

/// Gives the ops that it added to `earlier`.
static SmallVector<Operation *> mergeIn(Block &block, EarlierOps &earlier) {
  SmallVector<Operation *> added;
  for (Operation &op : llvm::make_early_inc_range(block.without_terminator())) {
    if (isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    if (op.hasTrait<OpTrait::IsIsolatedFromAbove>()) {
      mergeEqualOps(&op);
    } else {
      for (Region &region : op.getRegions())
        for (Block &inner : region)
          for (Operation *outOfScope : mergeIn(inner, earlier))
            earlier.erase(outOfScope);
    }
    if (!isMemoryEffectFree(&op))
      continue;
    auto [equal, isNew] = earlier.insert(&op);
    if (isNew) {
      added.push_back(&op);
      continue;
    }
    if (isa<UnknownLoc>((*equal)->getLoc()))
      (*equal)->setLoc(op.getLoc());
    op.replaceAllUsesWith(*equal);
    op.erase();
  }
  return added;
}

void mergeEqualOps(Operation *root) {
  for (Region &region : root->getRegions())
    for (Block &block : region) {
      EarlierOps earlier;
      mergeIn(block, earlier);
    }
}

} // namespace kina
