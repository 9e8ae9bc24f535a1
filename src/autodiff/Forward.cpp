// Each active op is followed by its linearisation, which gives its results' tangents. Those are
// made in the order of the values, so nothing is stored for later: a loop or a branch only carries
// more.
//
//   before:  for i { h = sin(h) * w }
//   after:   for i { s = sin(h);  ds = dh * cos(h);  h = s * w;  dh = ds * w + s * dw }
//
// A tangent that is known to be zero is null, and its terms are never built.

#include "autodiff/Forward.h"

#include "autodiff/Combiner.h"
#include "autodiff/Rules.h"

namespace kina::autodiff {
namespace {

/// Puts each op's tangent code right after it. Loops and branches carry tangents beside values.
class ForwardSweep {
public:
  ForwardSweep(Builder &b, const Activity &activity) : tangents(b), b(b), activity(activity) {}

  /// Leaves the builder before the block's terminator.
  LogicalResult sweep(Block &block) {
    SmallVector<Operation *> ops;
    for (Operation &op : block.without_terminator())
      if (activity.isActive(&op) || Loop::match(&op))
        ops.push_back(&op);
    for (Operation *op : ops)
      if (failed(differentiate(op)))
        return failure();
    b.setInsertionPoint(&block.back());
    return success();
  }

  Tangents tangents;

private:
  LogicalResult differentiate(Operation *op) {
    b.setLoc(op->getLoc());
    if (std::optional<Loop> loop = Loop::match(op))
      return throughLoop(*loop);
    if (isa<scf::IfOp, CheckpointOp>(op))
      return throughRegions(op);
    b.setInsertionPointAfter(op);
    if (auto custom = dyn_cast<CustomGradientOp>(op)) {
      transposeRule(custom);
      return success();
    }
    return linearize(op, tangents);
  }

  LogicalResult throughLoop(Loop loop) {
    SmallVector<unsigned> carries = activity.carriesOf(loop);
    if (carries.empty())
      return success();
    unsigned first = loop.carryCount();
    for (unsigned carry : carries) {
      b.setInsertionPoint(loop.op());
      unsigned added = loop.addCarry(tangents.orZeros(loop.init(carry).get()));
      tangents.set(loop.argument(carry), loop.argument(added));
    }
    if (failed(sweep(loop.body())))
      return failure();
    for (auto [i, carry] : llvm::enumerate(carries)) {
      loop.next(first + i).set(tangents.orZeros(loop.next(carry).get()));
      tangents.set(loop.result(carry), loop.result(first + i));
    }
    return success();
  }

  LogicalResult throughRegions(Operation *op) {
    unsigned first = op->getNumResults();
    SmallVector<unsigned> positions = llvm::filter_to_vector(
        llvm::seq(first), [&](unsigned i) { return activity.isActive(op->getResult(i)); });
    for (Region &region : op->getRegions()) {
      if (failed(sweep(region.front())))
        return failure();
      Operation *yield = &region.front().back();
      for (unsigned i : positions)
        appendOperand(yield, tangents.orZeros(yield->getOperand(i)));
    }
    op = extend(op, {}, op->getRegion(0).front().back().getOperands().drop_front(first).getTypes());
    for (auto [added, i] : llvm::enumerate(positions))
      tangents.set(op->getResult(i), op->getResult(first + added));
    return success();
  }

  /// The rule is linear in its cotangents, so its own reverse derivative is the forward one.
  void transposeRule(CustomGradientOp op) {
    SmallVector<Value> results =
        llvm::filter_to_vector(ValueRange(op.getResults()), isDifferentiable);
    auto zeros = llvm::map_to_vector(results, [&](Value result) { return zerosLike(b, result); });
    SmallVector<Value> seeds;
    for (Value input : llvm::make_filter_range(op.getInputs(), isDifferentiable))
      seeds.push_back(tangents.orZeros(input));
    SmallVector<Type> types(ValueRange(seeds).getTypes());
    llvm::append_range(types, ValueRange(results).getTypes());

    auto request = DifferentiateOp::create(b, types, zeros, seeds, seeds.size());
    buildRegion(b, request.getBody(), ValueRange(results).getTypes(), [&](ValueRange cotangents) {
      SmallVector<Value> arguments(op.getInputs());
      llvm::append_range(arguments, op.getResults());
      llvm::append_range(arguments, cotangents);
      return b.inlineBlock(op.getRule().front(), arguments);
    });
    for (auto [result, tangent] :
         llvm::zip_equal(results, request.getResults().take_back(results.size())))
      tangents.set(result, tangent);
  }

  Builder &b;
  const Activity &activity;
};

} // namespace

FailureOr<SmallVector<Value>> buildTangents(DifferentiateOp request, const Activity &activity) {
  Block &body = request.getBody().front();
  Builder b(request);
  ForwardSweep forward(b, activity);
  for (auto [primal, seed] : llvm::zip_equal(body.getArguments(), request.getSeeds()))
    if (uniformValueOf(seed) != 0.0)
      forward.tangents.set(primal, seed);
  if (failed(forward.sweep(body)))
    return failure();
  return llvm::map_to_vector(body.back().getOperands().take_front(request.getOutputCount()),
                             [&](Value output) { return forward.tangents.orZeros(output); });
}

} // namespace kina::autodiff
