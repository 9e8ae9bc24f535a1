// A `tensor.dim` of a computed tensor keeps that tensor alive, and hides that two sizes are equal.
// So each dynamic size gets one name, where its tensor enters a block:
//
//   %y = map(%x)                      %n = dim %x, 0
//   %m = dim %y, 0            ->      %y = map(%x)
//   %z = empty(%m)                    %z = empty(%n)

#include "optimize/Rewriting.h"

namespace kina {

void resolveSizes(func::FuncOp function) {
  SmallVector<tensor::DimOp> requests = collectOps<tensor::DimOp>(function);
  // Detached from their tensors, the old ops cannot be mistaken for the answers.
  SmallVector<std::pair<Value, int64_t>> asked;
  for (tensor::DimOp request : requests) {
    asked.emplace_back(request.getSource(), *request.getConstantIndex());
    request->dropAllReferences();
  }

  Builder b(function);
  auto nameSizes = [&](ValueRange values) {
    for (Value value : values)
      if (isTensor(value))
        (void)b.sizes(value);
  };
  function.walk([&](Operation *op) {
    if (!isa<func::FuncOp, scf::ForOp, scf::WhileOp, scf::IfOp>(op))
      return;
    b.setLoc(op->getLoc());
    for (Region &region : op->getRegions()) {
      if (region.empty())
        continue;
      b.setInsertionPointToStart(&region.front());
      nameSizes(region.getArguments());
    }
    b.setInsertionPointAfter(op);
    nameSizes(op->getResults());
  });

  for (auto [request, question] : llvm::zip_equal(requests, asked)) {
    b.setInsertionPoint(request);
    request.replaceAllUsesWith(b.index(sizeOf(question.first, question.second)));
  }
  for (tensor::DimOp request : requests)
    request.erase();
}

} // namespace kina
