#include "codegen/cpu/BodyOrder.h"

#include "plan/Access.h"

namespace kina::cpu {

static Value partIn(const Member &store) {
  auto insert = store.value.getDefiningOp<tensor::InsertSliceOp>();
  return insert ? insert.getSource() : Value();
}

/// The fused map whose results are the stage's stores, in their order and at its point, or null.
static linalg::GenericOp makerOfStores(const Plan &plan, const Stage &stage) {
  if (stage.reduction || stage.stores.size() < 2 || !partIn(stage.stores[0]))
    return nullptr;
  auto maker = partIn(stage.stores[0]).getDefiningOp<linalg::GenericOp>();
  if (!maker || maker.getNumResults() != stage.stores.size())
    return nullptr;
  for (auto [store, result] : llvm::zip_equal(stage.stores, maker->getOpResults()))
    if (partIn(store) != result || plan.placeOf(result) ||
        !maker.getIndexingMapMatchingResult(result).isIdentity() ||
        store.access != identityAccess(maker.getNumLoops()))
      return nullptr;
  return maker;
}

bool emitInBodyOrder(KernelScope &scope, const Stage &stage, ArrayRef<Index> point, int64_t width) {
  linalg::GenericOp maker = makerOfStores(scope.plan, stage);
  // An early store must not overwrite what a later op reads.
  auto isUnchanged = [&](const KernelRead &read) {
    return scope.isReadOnly(scope.plan.placeOf(read.value));
  };
  if (!maker || scope.kernel.stages.size() > 1 || !llvm::all_of(scope.kernel.reads, isUnchanged))
    return false;

  ElementEmitter elements(scope, width, &stage);
  Block &body = *maker.getBody();
  auto storeResults = [&](function_ref<bool(Value)> isDue) {
    for (auto [store, result] : llvm::zip_equal(stage.stores, body.back().getOperands()))
      if (isDue(result))
        storeTensor(scope, elements.bodyValues(maker, result, point)[0], store.value,
                    elements.placeOfStore(store, point), width);
  };
  for (Operation &op : body.without_terminator()) {
    // Loads and multiplications wait for the sum that needs them.
    if (isa<arith::AddFOp, arith::SubFOp>(op) && !op.use_empty())
      elements.bodyValues(maker, op.getResults(), point);
    storeResults([&](Value result) { return result.getDefiningOp() == &op; });
  }
  storeResults(
      [&](Value result) { return isa<BlockArgument>(result) || result.getParentBlock() != &body; });
  return true;
}

} // namespace kina::cpu
