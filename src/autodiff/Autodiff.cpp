#include "autodiff/Autodiff.h"

#include "autodiff/DeadCode.h"
#include "autodiff/Expand.h"
#include "autodiff/Forward.h"
#include "autodiff/Logistic.h"
#include "autodiff/ResolveSizes.h"
#include "autodiff/Reverse.h"
#include "autodiff/Stabilizers.h"
#include "core/Collectives.h"
#include "core/GradientRule.h"
#include "core/Inline.h"
#include "core/MergeEqualOps.h"
#include "support/Limits.h"

namespace kina {
namespace autodiff {
namespace {

template <typename... Ops>
bool contains(Operation *root) {
  return root->walk([](Operation *op) { return WalkResult(failure(isa<Ops...>(op))); })
      .wasInterrupted();
}

/// Lets checkpoints capture their inputs. One that reads a file or hears from other ranks cannot be
/// repeated, so it goes.
void normalizeCheckpoints(Operation *root) {
  root->walk([](CheckpointOp op) {
    auto visit = [](Operation *inner) {
      return WalkResult(failure(isa<LoadOp>(inner) || isCollective(inner)));
    };
    if (op->walk(visit).wasInterrupted())
      return dissolve(op, op.getInputs());
    Block &body = op.getBody().front();
    for (auto [argument, input] : llvm::zip_equal(body.getArguments(), op.getInputs()))
      argument.replaceAllUsesWith(input);
    body.eraseArguments(0, body.getNumArguments());
    op->setOperands({});
  });
}

LogicalResult checkRefusals(DifferentiateOp request, const Activity &activity) {
  auto check = [&](CustomGradientOp op) -> WalkResult {
    auto refusal = op->getAttrOfType<StringAttr>(kRefusalAttr);
    if (refusal && activity.isActive(op.getOperation()))
      return emitError(op.getLoc(), refusal.getValue());
    return WalkResult::advance();
  };
  return failure(request.getBody().walk(check).wasInterrupted());
}

/// Makes `isUnderDerivative` true of the values that this request varies.
void answerDerivativeTests(DifferentiateOp request, const Activity &activity) {
  request.getBody().walk([&](CustomGradientOp op) {
    auto isVaried = [&](Value input) { return activity.isVaried(input); };
    if (!op->hasAttr(kDerivativeTestAttr) || llvm::none_of(op.getInputs(), isVaried))
      return;
    Operation *yield = &op.getBody().front().back();
    Builder b(yield);
    yield->setOperands(b.integer(b.getI1Type(), 1));
  });
}

/// Reports the ways to an output that the rules would pass over in silence.
LogicalResult checkActiveOps(DifferentiateOp request, const Activity &activity) {
  auto check = [&](Operation *op) -> LogicalResult {
    if (!activity.isActive(op))
      return success();
    if (isa<arith::BitcastOp>(op))
      return emitError(op->getLoc(), "cannot differentiate through the bits of a number");
    auto custom = dyn_cast<CustomGradientOp>(op);
    if (custom && llvm::any_of(custom.getBody().front().back().getOperands(),
                               [&](Value value) { return activity.isActive(value); }))
      return emitError(op->getLoc(), "a function with a custom gradient captures a value that is "
                                     "being differentiated; pass that value as an argument");
    return success();
  };
  return failure(request.getBody()
                     .walk([&](Operation *op) { return WalkResult(check(op)); })
                     .wasInterrupted());
}

/// Each order of derivative multiplies the code.
LogicalResult checkGrowth(DifferentiateOp request) {
  size_t order = 1, opCount = 0;
  for (Operation *outer = request; (outer = outer->getParentOfType<DifferentiateOp>());)
    ++order;
  if (order > limits::kHighestOrder)
    return emitError(request.getLoc())
           << "derivatives nest more than " << limits::kHighestOrder << " deep";
  request->walk([&](Operation *) { ++opCount; });
  if (opCount > limits::kMostOps)
    return emitError(request.getLoc())
           << "cannot differentiate over " << limits::kMostOps << " ops";
  return success();
}

LogicalResult answerRequests(Operation *root);

/// Replaces a request, with none inside it, by its body and the derivative code.
LogicalResult answer(DifferentiateOp request) {
  Block &body = request.getBody().front();
  normalizeCheckpoints(request);
  normalizeLoops(request);
  resolveSizes(body);
  gatherLogistics(request);
  stopStabilizers(request);

  SmallVector<Value> wanted;
  for (BlockArgument primal : body.getArguments())
    if (request.getForward() ||
        !request.getResults().take_back(body.getNumArguments())[primal.getArgNumber()].use_empty())
      wanted.push_back(primal);
  Activity activity(request, wanted);
  if (expandIntoLoops(request, activity))
    activity = Activity(request, wanted);
  if (failed(checkRefusals(request, activity)) || failed(checkActiveOps(request, activity)))
    return failure();
  answerDerivativeTests(request, activity);

  FailureOr<SmallVector<Value>> derivatives =
      request.getForward() ? buildTangents(request, activity) : buildGradients(request, activity);
  if (failed(derivatives))
    return failure();
  for (Value derivative : *derivatives)
    appendOperand(&body.back(), derivative);
  if (failed(answerRequests(request)))
    return failure();
  dissolve(request, request.getPrimals());
  return success();
}

/// Answers the requests inside `root`, innermost first: to the outer ones they are then plain code.
LogicalResult answerRequests(Operation *root) {
  SmallVector<DifferentiateOp> requests;
  for (Region &region : root->getRegions())
    region.walk([&](DifferentiateOp request) { requests.push_back(request); });
  for (DifferentiateOp request : requests)
    if (failed(checkGrowth(request)) || failed(answer(request)))
      return failure();
  return success();
}

void removeHints(func::FuncOp function) {
  function.walk([](Operation *op) {
    if (isa<CheckpointOp, CustomGradientOp>(op))
      return dissolve(op, op->getOperands());
    if (isa<StopGradientOp>(op)) {
      op->replaceAllUsesWith(op->getOperands());
      op->erase();
    }
  });
}

/// Gives the requests in entries, and in the functions that they call, their own copies of their
/// callees. Skipping the functions that only requests call keeps a chain of them linear.
LogicalResult inlineIntoRequests(ModuleOp module) {
  SmallVector<Block *> bodies;
  SymbolTable symbols(module);
  SetVector<Block *> reached(llvm::from_range, entryBlocksOf(module));
  for (size_t i = 0; i < reached.size(); ++i) {
    reached[i]->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto call = dyn_cast<func::CallOp>(op))
        for (Block &block : symbols.lookup(call.getCallee())->getRegion(0))
          reached.insert(&block);
      if (!isa<DifferentiateOp>(op))
        return WalkResult::advance();
      bodies.push_back(&op->getRegion(0).front());
      return WalkResult::skip();
    });
  }
  return inlineCalls(module, bodies);
}

void eraseUncalledFunctions(ModuleOp module) {
  SetVector<Operation *> reached;
  for (auto function : module.getOps<func::FuncOp>())
    if (!function.isPrivate())
      reached.insert(function);
  SymbolTable symbols(module);
  for (size_t i = 0; i < reached.size(); ++i)
    reached[i]->walk([&](func::CallOp call) { reached.insert(symbols.lookup(call.getCallee())); });
  for (auto function : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (!reached.contains(function))
      function.erase();
}

struct DifferentiatePass : PassWrapper<DifferentiatePass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(DifferentiatePass)

  StringRef getArgument() const override { return "kina-differentiate"; }
  StringRef getDescription() const override {
    return "Replace derivative requests and hints by plain core IR";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<KinaDialect>();
  }

  void runOnOperation() override {
    if (failed(differentiate(getOperation())))
      signalPassFailure();
  }

  LogicalResult differentiate(ModuleOp module) {
    if (!contains<DifferentiateOp, CheckpointOp, CustomGradientOp, StopGradientOp>(module))
      return success();
    // Every request has its own copy of its callees before any hint is removed from them.
    if (failed(inlineIntoRequests(module)))
      return failure();
    eraseUncalledFunctions(module);
    for (auto function : module.getOps<func::FuncOp>()) {
      if (!contains<DifferentiateOp>(function)) {
        removeHints(function);
        continue;
      }
      removeDeadCode(function);
      if (failed(answerRequests(function)))
        return failure();
      removeHints(function);
      resolveSizes(function.front());
      removeDeadCode(function);
      mergeEqualOps(function);
    }
    return success();
  }
};

} // namespace
} // namespace autodiff

void addAutodiffPasses(OpPassManager &passes) {
  passes.addPass(std::make_unique<autodiff::DifferentiatePass>());
}

void registerAutodiffPasses() { PassRegistration<autodiff::DifferentiatePass>(); }

} // namespace kina
