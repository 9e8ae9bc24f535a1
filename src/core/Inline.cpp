#include "core/Inline.h"

#include "core/Builder.h"

namespace kina {
namespace {

/// Flattens callees before their callers, so that each function is processed once.
class Inliner {
public:
  LogicalResult flatten(Operation *root) {
    SmallVector<func::CallOp> calls;
    root->walk([&](func::CallOp call) { calls.push_back(call); });
    active.insert(root);
    for (func::CallOp call : calls) {
      auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(call, call.getCalleeAttr());
      if (!callee || callee.isExternal())
        return emitError(call.getLoc()) << "@" << call.getCallee() << " has no body";
      if (active.contains(callee))
        return emitError(call.getLoc()) << "@" << call.getCallee() << " calls itself";
      if (flattened.insert(callee).second && failed(flatten(callee)))
        return failure();
      call->replaceAllUsesWith(Builder(call).inlineBlock(callee.front(), call.getOperands()));
      call.erase();
    }
    active.erase(root);
    return success();
  }

private:
  SymbolTableCollection symbols;
  DenseSet<Operation *> active, flattened;
};

} // namespace

LogicalResult inlineCalls(Operation *root) { return Inliner().flatten(root); }

} // namespace kina
