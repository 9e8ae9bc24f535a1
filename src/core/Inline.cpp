// Chains of calls can be very long, so both walks keep their own stacks.

#include "core/Inline.h"

#include "core/Builder.h"
#include "support/Limits.h"

#include "mlir/IR/Iterators.h"

namespace kina {
namespace {

func::FuncOp definitionOf(func::CallOp call, const SymbolTable &symbols) {
  auto callee = symbols.lookup<func::FuncOp>(call.getCalleeAttr().getAttr());
  return callee && !callee.isExternal() ? callee : nullptr;
}

class SizeChecker {
public:
  explicit SizeChecker(const SymbolTable &symbols) : symbols(symbols) {}

  LogicalResult check(ArrayRef<Block *> roots) {
    open(nullptr, roots);
    while (!stack.empty()) {
      Body &body = stack.back();
      if (body.pending.empty()) {
        extents[body.function] = body.extent;
        stack.pop_back();
        continue;
      }
      auto [op, depth] = body.pending.back();
      auto call = dyn_cast<func::CallOp>(op);
      func::FuncOp callee = call ? definitionOf(call, symbols) : nullptr;
      if (callee && extents.try_emplace(callee).second) {
        open(callee, llvm::to_vector(llvm::make_pointer_range(callee.getBody())));
        continue;
      }
      body.pending.pop_back();
      if (failed(count(op, depth, callee ? extents[callee] : Extent(), body.extent)))
        return failure();
      for (Region &region : op->getRegions())
        for (Block &block : region)
          body.await(block, depth + 1);
    }
    return success();
  }

private:
  struct Extent {
    size_t ops = 0, regions = 0, calls = 0;
  };

  /// A function that is being measured.
  struct Body {
    Operation *function;
    Extent extent;
    /// The ops that are left, each with the number of regions around it; the next is last.
    SmallVector<std::pair<Operation *, size_t>, 0> pending;

    void await(Block &block, size_t depth) {
      for (Operation &op : llvm::reverse(block))
        pending.emplace_back(&op, depth);
    }
  };

  void open(Operation *function, ArrayRef<Block *> blocks) {
    stack.push_back({function, {}, {}});
    for (Block *block : llvm::reverse(blocks))
      stack.back().await(*block, 0);
  }

  static LogicalResult count(Operation *op, size_t depth, Extent callee, Extent &total) {
    total.ops += 1 + callee.ops;
    total.regions = std::max(total.regions, depth + callee.regions);
    total.calls = std::max(total.calls, callee.calls + isa<func::CallOp>(op));
    if (total.ops > limits::kMostOps)
      return emitError(op->getLoc())
             << "the program has over " << limits::kMostOps << " ops once calls are inlined";
    if (total.regions > limits::kDeepestRegions)
      return emitError(op->getLoc()) << "loops and branches nest more than "
                                     << limits::kDeepestRegions << " deep once calls are inlined";
    if (total.calls > limits::kLongestChain)
      return emitError(op->getLoc()) << "calls nest more than " << limits::kLongestChain << " deep";
    return success();
  }

  const SymbolTable &symbols;
  std::vector<Body> stack;
  /// Empty for a function that is still on the stack.
  DenseMap<Operation *, Extent> extents;
};

/// Copies callees as they are written, straight to where they end up. Flattening each of them first
/// would take time and memory in the square of a chain's length.
class Inliner {
public:
  Inliner(const SymbolTable &symbols, CallFilter wanted) : symbols(symbols), wanted(wanted) {}

  LogicalResult flatten(Block &root) {
    open(nullptr, root);
    while (!stack.empty()) {
      if (stack.back().calls.empty()) {
        close();
        continue;
      }
      func::CallOp call = stack.back().calls.pop_back_val();
      if (wanted && !wanted(call))
        continue;
      func::FuncOp callee = definitionOf(call, symbols);
      if (!callee)
        return emitError(call.getLoc()) << "@" << call.getCallee() << " has no body";
      if (!active.insert(callee).second)
        return emitError(call.getLoc()) << "@" << call.getCallee() << " calls itself";
      // A root may be its own callee, so the copy is made where nothing is being read.
      Block copy;
      Builder b(call);
      b.setInsertionPointToEnd(&copy);
      SmallVector<Value> results = b.inlineBlock(callee.front(), call.getOperands());
      open(callee, copy);
      call->getBlock()->getOperations().splice(call->getIterator(), copy.getOperations());
      call->replaceAllUsesWith(results);
      call.erase();
    }
    return success();
  }

private:
  /// A copy of a function's body, with the calls that are left in it; the next is last.
  struct Copy {
    Operation *function;
    SmallVector<func::CallOp> calls;
  };

  void open(Operation *function, Block &block) {
    stack.push_back({function, {}});
    block.walk<WalkOrder::PostOrder, ReverseIterator>(
        [&](func::CallOp call) { stack.back().calls.push_back(call); });
  }

  void close() {
    active.erase(stack.back().function);
    stack.pop_back();
  }

  const SymbolTable &symbols;
  CallFilter wanted;
  std::vector<Copy> stack;
  DenseSet<Operation *> active;
};

} // namespace

LogicalResult checkInlinedSize(ModuleOp module, ArrayRef<Block *> roots) {
  return SizeChecker(SymbolTable(module)).check(roots);
}

SmallVector<Block *> entryBlocksOf(ModuleOp module) {
  SmallVector<Block *> blocks;
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic())
      llvm::append_range(blocks, llvm::make_pointer_range(function.getBody()));
  return blocks;
}

LogicalResult inlineCalls(ModuleOp module, ArrayRef<Block *> roots, CallFilter wanted) {
  SymbolTable symbols(module);
  if (failed(SizeChecker(symbols).check(roots)))
    return failure();
  Inliner inliner(symbols, wanted);
  return success(
      llvm::all_of(roots, [&](Block *root) { return succeeded(inliner.flatten(*root)); }));
}

} // namespace kina
