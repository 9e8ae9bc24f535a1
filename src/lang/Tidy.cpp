#include "lang/Elaborator.h"

namespace kina::lang {
namespace {

class Tidier {
public:
  explicit Tidier(ModuleOp module) : symbols(module) {
    // Entries were added before the functions that they call; all others after.
    for (bool wantsEntries : {false, true})
      for (auto function : module.getOps<func::FuncOp>())
        if (function.isPublic() == wantsEntries)
          functions.push_back(function);
  }

  void run(const DenseSet<Operation *> &anonymous) {
    for (func::FuncOp function : functions)
      if (sweep(function.front()))
        pure.insert(function);
    DenseMap<Operation *, SmallVector<func::CallOp, 1>> calls;
    for (func::FuncOp function : llvm::reverse(functions))
      if (function.isPublic() || calls.contains(function))
        function.walk([&](func::CallOp call) { calls[calleeOf(call)].push_back(call); });
    for (func::FuncOp function : llvm::reverse(functions)) {
      ArrayRef<func::CallOp> uses = calls[function];
      bool isInlined = uses.size() == 1 && anonymous.contains(function);
      if (isInlined)
        moveBody(function, uses[0]);
      if (isInlined || (uses.empty() && function.isPrivate()))
        symbols.erase(function);
    }
  }

private:
  Operation *calleeOf(func::CallOp call) { return symbols.lookup(call.getCalleeAttr().getAttr()); }

  /// Erases a block's aliases and dead ops, and tells whether the rest are free of effects.
  bool sweep(Block &block) {
    bool isBlockPure = true;
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
      if (isa<UnrealizedConversionCastOp>(op))
        op.replaceAllUsesWith(op.getOperands());
      // Of the ops without regions, only calls and the kina dialect's can have effects.
      bool isPure =
          !isa<KinaDialect>(op.getDialect()) || op.getNumRegions() || isMemoryEffectFree(&op);
      if (auto call = dyn_cast<func::CallOp>(op))
        isPure = pure.contains(calleeOf(call));
      for (Region &region : op.getRegions())
        isPure &= region.empty() || sweep(region.front());
      isBlockPure &= isPure;
      if (isPure && op.use_empty() && !op.hasTrait<OpTrait::IsTerminator>())
        op.erase();
    }
    return isBlockPure;
  }

  static void moveBody(func::FuncOp function, func::CallOp call) {
    Block &body = function.front();
    for (auto [argument, operand] : llvm::zip_equal(body.getArguments(), call.getOperands()))
      argument.replaceAllUsesWith(operand);
    call.replaceAllUsesWith(body.back().getOperands());
    body.back().erase();
    call->getBlock()->getOperations().splice(call->getIterator(), body.getOperations());
    call.erase();
  }

  SymbolTable symbols;
  /// Callees first.
  SmallVector<func::FuncOp> functions;
  DenseSet<Operation *> pure;
};

} // namespace

void tidy(ModuleOp module, const DenseSet<Operation *> &anonymous) {
  Tidier(module).run(anonymous);
}

} // namespace kina::lang
