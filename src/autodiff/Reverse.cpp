// The ops are visited last first. Each is linearised as in forward mode, but with unknown tangents,
// and the linear ops that this gives are transposed. So one rule serves both modes.
//
//   op:          y = x * w
//   linearised:  dy = dx * w + x * dw
//   transposed:  gx += gy * w;  gw += x * gy        where gx is the cotangent of x
//
// A branch gets a second branch on the same condition, and a loop a second loop that takes its
// steps backwards. A checkpoint's body runs again, just before its own backward code.

#include "autodiff/Reverse.h"

#include "autodiff/BatchProducts.h"
#include "autodiff/Logistic.h"
#include "autodiff/Residuals.h"
#include "autodiff/Rules.h"
#include "autodiff/Tape.h"
#include "core/Collectives.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

namespace kina::autodiff {
namespace {

/// Visits ops last first, and builds their backward code at the builder's place. Within a loop or a
/// branch that code first reads the forward values directly; `Residuals` then supplies them.
class ReverseSweep {
public:
  ReverseSweep(Builder &b, Activity &activity) : b(b), activity(activity) {}

  LogicalResult sweep(Block &block, ArrayRef<Value> seeds, Cotangents &c) {
    auto ops = llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
    for (auto [yielded, seed] : llvm::zip(block.back().getOperands(), seeds))
      addIfActive(c, yielded, seed);
    for (Operation *op : llvm::reverse(ops))
      if (llvm::any_of(op->getResults(), [&](Value result) { return c.has(result); }))
        if (failed(differentiate(op, c)))
          return failure();
    return success();
  }

private:
  void addIfActive(Cotangents &c, Value value, Value cotangent) {
    if (activity.isActive(value))
      c.add(value, cotangent);
  }

  static SmallVector<Value> takeResults(Operation *op, Cotangents &c) {
    return llvm::map_to_vector(op->getResults(), [&](Value result) { return c.takeWide(result); });
  }

  LogicalResult differentiate(Operation *op, Cotangents &c) {
    b.setLoc(op->getLoc());
    if (std::optional<Loop> loop = Loop::match(op))
      return throughLoop(*loop, c);
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return throughBranch(branch, c);
    if (auto checkpoint = dyn_cast<CheckpointOp>(op))
      return throughCheckpoint(checkpoint, c);
    if (auto custom = dyn_cast<CustomGradientOp>(op)) {
      applyRule(custom, c);
      return success();
    }
    return linearizeAndTranspose(op, c);
  }

  LogicalResult linearizeAndTranspose(Operation *op, Cotangents &c) {
    SetVector<Value> inputs = inputsOf(op);
    if (Value exponent = logisticExponentOf(op))
      inputs.insert(exponent);

    // Each tangent is unknown, so a copy of its primal stands in: that has the right sizes.
    Block scratch;
    OpBuilder::InsertPoint place = b.saveInsertionPoint();
    Tangents tangents(b);
    SmallVector<StopGradientOp> unknowns;
    for (Value input : inputs) {
      if (!activity.isActive(input))
        continue;
      unknowns.push_back(StopGradientOp::create(b, input.getType(), input));
      tangents.set(input, unknowns.back());
      c.linear.insert(unknowns.back());
    }
    b.setInsertionPointToEnd(&scratch);
    LogicalResult outcome = linearize(op, tangents);
    b.restoreInsertionPoint(place);
    auto linearized = llvm::to_vector(llvm::make_pointer_range(scratch));
    place.getBlock()->getOperations().splice(place.getPoint(), scratch.getOperations());
    if (failed(outcome))
      return failure();

    for (Value result : op->getResults())
      if (Value cotangent = c.takeWide(result); tangents.of(result))
        c.add(tangents.of(result), cotangent);
    transpose(linearized, c);
    c.linear.clear();
    // The linear ops are now dead code, but one with an effect would never be dropped.
    for (Operation *linear : llvm::make_filter_range(linearized, isCollective))
      linear->erase();
    for (StopGradientOp unknown : unknowns) {
      c.add(unknown.getInput(), c.takeWide(unknown));
      unknown.replaceAllUsesWith(unknown.getInput());
      unknown.erase();
    }
    return success();
  }

  void applyRule(CustomGradientOp op, Cotangents &c) {
    SmallVector<Value> arguments(op.getInputs());
    llvm::append_range(arguments, op.getResults());
    for (Value result : llvm::make_filter_range(op.getResults(), isDifferentiable))
      arguments.push_back(c.takeOrZeros(result));
    SetVector<Value> forwardValues = inputsOf(op);
    for (auto [input, gradient] :
         llvm::zip(llvm::make_filter_range(op.getInputs(), isDifferentiable),
                   b.inlineBlock(op.getRule().front(), arguments))) {
      // A forward value cannot be a sum: its loop may yet be replaced by one with tapes.
      if (forwardValues.contains(gradient))
        gradient = BarrierOp::create(b, gradient.getType(), gradient).getResult(0);
      addIfActive(c, input, gradient);
    }
  }

  /// A copy takes over the forward pass, and the op itself moves here to be the recomputation.
  LogicalResult throughCheckpoint(CheckpointOp op, Cotangents &c) {
    Block &body = op.getBody().front();
    SmallVector<Value> seeds = takeResults(op, c);
    op->replaceAllUsesWith(OpBuilder(op).clone(*op));
    op->walk([](Operation *nested) {
      if (hasOwnEffect(nested))
        nested->erase();
    });

    // With the cotangents among its inputs, the barrier also keeps the recomputation late.
    SmallVector<Value> captured = llvm::filter_to_vector(
        capturesOf(op), [](Value value) { return !matchPattern(value, m_Constant()); });
    SmallVector<Value> inputs(captured);
    llvm::append_range(inputs, llvm::make_filter_range(seeds, [](Value seed) { return seed; }));
    auto barrier = BarrierOp::create(b, ValueRange(inputs).getTypes(), inputs);
    op->moveAfter(barrier);
    unsigned position = captured.size();
    for (Value &seed : seeds)
      if (seed)
        seed = barrier.getResult(position++);
    for (auto [value, copy] : llvm::zip(captured, barrier.getResults())) {
      replaceAllUsesInRegionWith(value, copy, op.getBody());
      activity.setActive(copy, activity.isActive(value));
      if (activity.isActive(value))
        c.add(copy, c.borrow(value));
    }
    if (failed(sweep(body, seeds, c)))
      return failure();
    for (auto [value, copy] : llvm::zip(captured, barrier.getResults()))
      c.add(value, c.takeWide(copy));
    dissolve(op, {});
    return success();
  }

  LogicalResult throughBranch(scf::IfOp op, Cotangents &c) {
    SmallVector<Value> seeds = takeResults(op, c), captured = activity.capturesOf(op), sums;
    SmallVector<Type> types;
    for (Value value : captured) {
      sums.push_back(c.borrow(value));
      types.push_back((sums.back() ? sums.back() : value).getType());
    }
    auto backward = scf::IfOp::create(b, types, op.getCondition(), true, true);

    Operation *forward = op;
    for (unsigned side : {0, 1}) {
      OpBuilder::InsertionGuard guard(b);
      Block &from = forward->getRegion(side).front(), &to = backward->getRegion(side).front();
      b.setInsertionPointToEnd(&to);
      Cotangents inner(b, c.isInLoop);
      for (auto [value, sum] : llvm::zip_equal(captured, sums))
        inner.add(value, sum);
      if (failed(sweep(from, seeds, inner)))
        return failure();
      SmallVector<Value> results;
      for (auto [value, type] : llvm::zip_equal(captured, types))
        results.push_back(takeAs(inner, value, type));
      scf::YieldOp::create(b, results);
      supplyBranchResiduals(forward, side, to);
    }
    for (auto [value, sum] : llvm::zip_equal(captured, backward.getResults()))
      c.add(value, sum);
    return success();
  }

  /// The backward loop carries the cotangents of the carries, then the sums of the captures.
  LogicalResult throughLoop(Loop loop, Cotangents &c) {
    SmallVector<unsigned> carries = activity.carriesOf(loop);
    SmallVector<Value> captured = activity.capturesOf(loop.op()), inits;
    for (unsigned carry : carries)
      inits.push_back(c.takeOrZeros(loop.result(carry)));
    for (Value value : captured)
      inits.push_back(c.borrowForLongSum(value));

    Tape tape(loop);
    Value lower = b.index(0), step = b.index(1);
    auto backward = scf::ForOp::create(b, lower, tape.stepCount(), step, inits,
                                       [](OpBuilder &, Location, Value, ValueRange) {});
    b.setInsertionPointToEnd(backward.getBody());
    ValueRange arguments = backward.getRegionIterArgs();
    Cotangents inner(b, /*isInLoop=*/true);
    for (auto [value, sum] : llvm::zip_equal(captured, arguments.drop_front(carries.size())))
      inner.add(value, sum);
    SmallVector<Value> seeds(loop.carryCount()), next;
    for (auto [carry, cotangent] : llvm::zip(carries, arguments))
      seeds[carry] = cotangent;
    if (failed(sweep(loop.body(), seeds, inner)))
      return failure();
    for (unsigned carry : carries)
      next.push_back(inner.takeOrZeros(loop.argument(carry)));
    for (Value value : captured)
      next.push_back(takeAs(inner, value, inits[next.size()].getType()));
    scf::YieldOp::create(b, next);

    Loop reversed = *Loop::match(backward);
    supplyLoopResiduals(tape, reversed);
    b.setInsertionPointAfter(reversed.op());
    // Batching replaces the loop, so its results are taken afterwards.
    eraseUnused(reversed.body());
    auto batched = llvm::map_to_vector(llvm::seq(captured.size()), [&](size_t i) {
      return batchProducts(b, reversed, carries.size() + i);
    });
    for (auto [i, carry] : llvm::enumerate(carries))
      addIfActive(c, loop.init(carry).get(), reversed.result(i));
    for (auto [i, value] : llvm::enumerate(captured))
      c.add(value, batched[i] ? batched[i] : reversed.result(carries.size() + i));
    return success();
  }

  Value takeAs(Cotangents &c, Value value, Type type) {
    Type element = getElementTypeOrSelf(type);
    Value sum = c.has(value) ? c.takeWide(value) : zerosLike(b, value, element);
    return castLike(b, withPrecision(b, sum, element), value);
  }

  Builder &b;
  Activity &activity;
};

} // namespace

FailureOr<SmallVector<Value>> buildGradients(DifferentiateOp request, Activity &activity) {
  Block &body = request.getBody().front();
  Builder b(request);
  b.setInsertionPoint(&body.back());
  SmallVector<Value> seeds(request.getSeeds());
  if (seeds.empty())
    for (Value output : body.back().getOperands().take_front(request.getOutputCount()))
      seeds.push_back(b.fill(b.sizes(output), b.scalar(elementOf(output), 1)));
  Cotangents cotangents(b);
  if (failed(ReverseSweep(b, activity).sweep(body, seeds, cotangents)))
    return failure();
  b.setLoc(request.getLoc());
  return llvm::map_to_vector(body.getArguments(),
                             [&](Value primal) { return cotangents.takeOrZeros(primal); });
}

} // namespace kina::autodiff
