// Links each value to those that a small change of it can change, and searches that graph twice:
// forwards from the primals, and backwards from the outputs. What both searches reach is active.
// The rest costs no derivative code, and its ops need no rule.
//
//   a = exp(x)       active, for the primal x and the output y
//   b = a + 1        varied, but y reads it only through `floor`, whose slope is zero
//   c = floor(b)     not varied
//   y = a * c        active
//
// A loop's next values link back to its carries, so the same search covers every step.

#include "autodiff/Activity.h"

#include "autodiff/Rules.h"

#include "mlir/Transforms/RegionUtils.h"

namespace kina::autodiff {
namespace {

/// Which values a small change of each value can change.
class Dependences {
public:
  void addBlock(Block &block) {
    for (Operation &op : block.without_terminator())
      addOp(&op);
  }

  SetVector<Value> after(ValueRange sources) const { return reach(sources, users); }
  SetVector<Value> before(ValueRange targets) const { return reach(targets, operands); }

private:
  using Edges = DenseMap<Value, SmallVector<Value, 2>>;

  static SetVector<Value> reach(ValueRange starts, const Edges &edges) {
    SetVector<Value> reached(starts.begin(), starts.end());
    for (size_t i = 0; i < reached.size(); ++i)
      if (auto next = edges.find(reached[i]); next != edges.end())
        reached.insert_range(next->second);
    return reached;
  }

  void link(Value from, Value to) {
    users[from].push_back(to);
    operands[to].push_back(from);
  }

  void linkEach(ValueRange from, ValueRange to) {
    for (auto [source, target] : llvm::zip_equal(from, to))
      link(source, target);
  }

  void addOp(Operation *op) {
    if (std::optional<Loop> loop = Loop::match(op)) {
      addBlock(loop->body());
      for (unsigned i = 0; i < loop->carryCount(); ++i)
        for (Value from : {loop->init(i).get(), loop->next(i).get()})
          for (Value to : {Value(loop->argument(i)), loop->result(i)})
            link(from, to);
    } else if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
      addLinalg(structured);
    } else if (isa<scf::IfOp, CheckpointOp>(op) && op->getNumResults()) {
      for (Region &region : op->getRegions()) {
        addBlock(region.front());
        linkEach(region.front().back().getOperands(), op->getResults());
      }
    } else if (auto custom = dyn_cast<CustomGradientOp>(op)) {
      // The rule stands for the way from the operands, so only captures vary the body's values.
      Block &body = custom.getBody().front();
      addBlock(body);
      linkEach(body.back().getOperands(), op->getResults());
      linkAll(op, op->getOperands());
    } else if (isa<SortOp, BarrierOp>(op)) {
      linkEach(op->getOperands(), op->getResults());
    } else if (!isPiecewiseConstant(op)) {
      addOpaque(op);
    }
  }

  void addLinalg(linalg::LinalgOp op) {
    addBlock(*op.getBlock());
    for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
      link(operand->get(), op.getMatchingBlockArgument(operand));
    ValueRange yielded = op.getBlock()->back().getOperands();
    linkEach(yielded, op->getResults());
    if (op.getNumReductionLoops()) {
      linkEach(yielded, op.getRegionOutputArgs());
      linkEach(op.getDpsInits(), op->getResults());
    }
  }

  void addOpaque(Operation *op) {
    SetVector<Value> inputs(op->operand_begin(), op->operand_end());
    if (op->getNumRegions()) {
      // How a pool selects does not change the results.
      Region &region = op->getRegions().back();
      getUsedValuesDefinedAbove(region, region, inputs);
    }
    linkAll(op, inputs.getArrayRef());
  }

  /// Integers count only as the bits of a float, so that a way through them is found and refused.
  void linkAll(Operation *op, ValueRange inputs) {
    for (Value result : op->getResults()) {
      if (elementOf(result).isIndex() || elementOf(result).isInteger(1))
        continue;
      for (Value input : inputs)
        if (isDifferentiable(input) == isDifferentiable(result) || isa<arith::BitcastOp>(op))
          link(input, result);
    }
  }

  Edges users, operands;
};

} // namespace

Activity::Activity(DifferentiateOp request, ValueRange primals) {
  Block &body = request.getBody().front();
  Dependences dependences;
  dependences.addBlock(body);
  varied = dependences.after(primals);
  ValueRange outputs = body.back().getOperands().take_front(request.getOutputCount());
  for (Value useful : dependences.before(outputs))
    if (isVaried(useful))
      active.insert(useful);
}

SmallVector<unsigned> Activity::carriesOf(Loop loop) const {
  return llvm::filter_to_vector(llvm::seq(loop.carryCount()), [&](unsigned i) {
    return isActive(loop.argument(i)) || isActive(loop.result(i));
  });
}

SmallVector<Value> Activity::capturesOf(Operation *op) const {
  return llvm::filter_to_vector(autodiff::capturesOf(op),
                                [&](Value captured) { return isActive(captured); });
}

void Activity::setActive(Value value, bool isActive) {
  if (isActive)
    active.insert(value);
  else
    active.erase(value);
}

} // namespace kina::autodiff
