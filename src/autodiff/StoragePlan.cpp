// The choice is a minimum cut. Each value is an edge that costs its storage; what lies behind the
// cut is recomputed, and pays for its op through an edge from the source.

#include "autodiff/StoragePlan.h"

#include "autodiff/Loop.h"
#include "autodiff/MinCut.h"

namespace kina::autodiff {
namespace {

// Costs are in arithmetic operations on one element. Writing a byte to memory and reading it back
// takes about as long as eight of those in vector code.
constexpr double kCostOfByte = 8;
constexpr double kCostOfMathFunction = 12;
/// Each stored value also takes a carry and its addressing.
constexpr double kCostOfTape = 16;
/// Stands for a size or a number of steps that is known only at run time.
constexpr double kTypicalCount = 128;

double countOf(ArrayRef<int64_t> shape) {
  double count = 1;
  for (int64_t size : shape)
    count *= ShapedType::isDynamic(size) ? kTypicalCount : static_cast<double>(size);
  return count;
}

double elementCountOf(Value value) {
  return isTensor(value) ? countOf(tensorTypeOf(value).getShape()) : 1;
}

double storageCostOf(Value value) {
  Type element = elementOf(value);
  unsigned bytes = element.isIntOrFloat() ? (element.getIntOrFloatBitWidth() + 7) / 8 : 8;
  return kCostOfByte * bytes * elementCountOf(value);
}

double recomputingCostOf(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
    double step = 0;
    for (Operation &scalarOp : structured.getBlock()->without_terminator())
      step += recomputingCostOf(&scalarOp);
    // A recomputed reduction reads its operands again, where a map is fused into its user.
    if (structured.getNumReductionLoops())
      step *= 2;
    return step * countOf(structured.getStaticLoopRanges());
  }
  if (isa<tensor::InsertOp, tensor::InsertSliceOp, GatherOp>(op))
    return elementCountOf(op->getResult(0));
  if (isa<tensor::TensorDialect>(op->getDialect()) ||
      isa<arith::ConstantOp, StopGradientOp, BarrierOp>(op))
    return 0;
  if (isa<math::MathDialect, complex::ComplexDialect>(op->getDialect()))
    return kCostOfMathFunction;
  return isa<arith::ArithDialect>(op->getDialect()) ? 1 : MinCut::kUncuttable;
}

/// Whether a value from outside is itself computed in a loop, which would have to store it.
bool changesInOuterLoop(Value value) {
  Operation *op = value.getParentBlock()->getParentOp();
  while (op && !isa<DifferentiateOp, scf::ForOp, scf::WhileOp>(op))
    op = op->getParentOp();
  return isa_and_nonnull<scf::ForOp, scf::WhileOp>(op);
}

double typicalStepCountOf(Operation *op) {
  auto counted = dyn_cast<scf::ForOp>(op);
  std::optional<APInt> count = counted ? counted.getStaticTripCount() : std::nullopt;
  if (count)
    return std::max(count->roundToDouble(), 1.0);
  return isa<scf::IfOp>(op) ? 1 : kTypicalCount;
}

class Planner {
public:
  explicit Planner(const Needs &needs) : needs(needs) {}

  DenseSet<Value> plan() {
    Operation *parent = needs.forward.getParentOp();
    for (Value captured : capturesOf(parent))
      if (isTensor(captured) && changesInOuterLoop(captured))
        addValue(captured, storageCostOf(captured) / typicalStepCountOf(parent),
                 MinCut::kUncuttable);
    for (Value argument : needs.forward.getArguments()) {
      varying.insert(argument);
      addComputed(argument, MinCut::kUncuttable, {});
    }
    for (Operation &op : needs.forward.without_terminator())
      addOp(&op, /*runsOnce=*/isa<scf::IfOp>(parent));
    for (Value value : needs.read)
      if (nodes.contains(value))
        cut.addEdge(nodes[value].available, MinCut::kSink, MinCut::kUncuttable);

    cut.solve();
    DenseSet<Value> stored;
    for (auto [value, node] : nodes)
      if (value.getParentBlock() == &needs.forward && !cut.isOnSinkSide(node.computed) &&
          cut.isOnSinkSide(node.available))
        stored.insert(value);
    return stored;
  }

private:
  struct Node {
    unsigned computed, available;
  };

  void addOp(Operation *op, bool runsOnce) {
    SetVector<Value> inputs = inputsOf(op);
    bool isPure = isMemoryEffectFree(op);
    // What is the same at every step is never stored.
    double cost = 0;
    if (runsOnce || !isPure || llvm::any_of(inputs, [&](Value x) { return varying.contains(x); })) {
      varying.insert_range(op->getResults());
      cost = isPure ? recomputingCostOf(op) : MinCut::kUncuttable;
    }
    for (Value result : op->getResults())
      addComputed(result, cost, inputs.getArrayRef());
  }

  void addComputed(Value value, double cost, ArrayRef<Value> inputs) {
    if (needs.free.contains(value))
      return;
    if (needs.fixed.contains(value))
      cost = MinCut::kUncuttable;
    unsigned computed = addValue(value, storageCostOf(value) + kCostOfTape, cost);
    for (Value input : inputs)
      if (auto node = nodes.find(input); node != nodes.end())
        cut.addEdge(node->second.available, computed, MinCut::kUncuttable);
  }

  unsigned addValue(Value value, double storageCost, double computingCost) {
    Node node{cut.addNode(), cut.addNode()};
    nodes[value] = node;
    cut.addEdge(MinCut::kSource, node.computed, computingCost);
    cut.addEdge(node.computed, node.available, storageCost);
    return node.computed;
  }

  const Needs &needs;
  MinCut cut;
  DenseMap<Value, Node> nodes;
  DenseSet<Value> varying;
};

} // namespace

DenseSet<Value> planStorage(const Needs &needs) { return Planner(needs).plan(); }

} // namespace kina::autodiff
