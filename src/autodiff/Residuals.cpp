#include "autodiff/Residuals.h"

#include "autodiff/ResolveSizes.h"
#include "autodiff/StoragePlan.h"

#include "mlir/IR/IRMapping.h"

namespace kina::autodiff {
namespace {

/// Lets the forward block take the sizes that the backward one asks for, which then needs no tensor
/// for them.
void moveSizesForward(Block &forward, Block &backward) {
  SetVector<Value> captured = capturesOf(forward.getParentOp());
  SmallVector<tensor::DimOp> dims;
  backward.walk([&](tensor::DimOp dim) { dims.push_back(dim); });
  for (tensor::DimOp dim : dims) {
    Value source = dim.getSource();
    bool isLocal = source.getParentBlock() == &forward;
    if (!dim.getConstantIndex() || (!isLocal && !captured.contains(source)))
      continue;
    Builder b(dim.getLoc(), &forward, forward.begin());
    if (isLocal)
      b.setInsertionPointAfterValue(source);
    dim.replaceAllUsesWith(b.index(b.size(source, *dim.getConstantIndex())));
    dim.erase();
  }
}

Needs findNeeds(Block &forward, Block &backward) {
  resolveSizes(backward);
  eraseUnused(backward);
  moveSizesForward(forward, backward);
  Needs needs{forward};
  backward.walk([&](Operation *op) { needs.read.insert_range(op->getOperands()); });
  return needs;
}

/// Replaces the backward block's uses of forward values, each built just before its first use.
class Supplier {
public:
  /// `load` gives a value that is not recomputed, or null.
  Supplier(Block &forward, function_ref<Value(Builder &, Value)> load)
      : forward(forward), load(load) {}

  void supplyAll(Block &backward) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(backward))) {
      Builder b(op);
      op->walk([&](Operation *user) {
        for (OpOperand &operand : user->getOpOperands())
          operand.set(supply(b, operand.get()));
      });
    }
  }

  /// For a forward value, another that equals it and is to be computed in its place.
  DenseMap<Value, Value> equivalents;

private:
  Value supply(Builder &b, Value value) {
    if (value.getParentBlock() != &forward || copies.contains(value))
      return copies.lookupOrDefault(value);
    if (Value loaded = load(b, value)) {
      copies.map(value, loaded);
    } else if (Value equivalent = equivalents.lookup(value)) {
      copies.map(value, supply(b, equivalent));
    } else {
      for (Value input : inputsOf(value.getDefiningOp()))
        supply(b, input);
      b.clone(*value.getDefiningOp(), copies);
    }
    return copies.lookup(value);
  }

  Block &forward;
  function_ref<Value(Builder &, Value)> load;
  IRMapping copies;
};

/// The tensor that an op updates in place, if it does.
Value targetOf(Operation *op) {
  if (isa_and_nonnull<tensor::InsertOp, tensor::InsertSliceOp>(op))
    return op->getOperand(1);
  return isa_and_nonnull<ScatterOp>(op) && op->getNumResults() == 1 ? op->getOperand(0) : Value();
}

/// The states of a carry that only in-place updates change, last first; empty for any other.
SmallVector<Value> statesOf(Loop loop, unsigned carry) {
  SmallVector<Value> states{loop.next(carry).get()};
  while (states.back() != loop.argument(carry)) {
    Value target = targetOf(states.back().getDefiningOp());
    if (!target || target.getParentBlock() != &loop.body())
      return {};
    states.push_back(target);
  }
  return states;
}

/// Reads what an update overwrites, and builds the op that would put it back.
Operation *buildUndo(Operation *update) {
  Builder b(update);
  Value target = targetOf(update), old;
  if (auto scatter = dyn_cast<ScatterOp>(update)) {
    old = gather(b, target, scatter.getIndices(), scatter.getAxes());
    b.setInsertionPointAfter(update);
    return scatterReplace(b, scatter.getResult(0), scatter.getIndices(), scatter.getAxes(), old)
        .getDefiningOp();
  }
  if (auto slice = dyn_cast<tensor::InsertSliceOp>(update))
    old = tensor::ExtractSliceOp::create(b, slice.getSourceType(), target, slice.getMixedOffsets(),
                                         slice.getMixedSizes(), slice.getMixedStrides());
  else
    old = tensor::ExtractOp::create(b, target, cast<tensor::InsertOp>(update).getIndices());
  b.setInsertionPointAfter(update);
  Operation *undo = b.clone(*update);
  undo->setOperand(0, old);
  undo->setOperand(1, update->getResult(0));
  return undo;
}

class LoopResiduals {
public:
  LoopResiduals(Tape &tape, Loop &backward)
      : tape(tape), forward(tape.loop()), backward(backward),
        needs(findNeeds(forward.body(), backward.body())) {
    if (auto counted = dyn_cast<scf::ForOp>(forward.op())) {
      counter = counted.getInductionVar();
      needs.free.insert(counter);
    }
  }

  void supply() {
    do
      stored = planStorage(needs);
    while (rewindCarries());

    Builder start(forward.op()->getLoc(), &backward.body(), backward.body().begin());
    Value last = start.make<arith::SubIOp>(tape.stepCount(), start.index(1));
    Value step = arith::SubIOp::create(start, last, backward.body().getArgument(0));
    auto load = [&](Builder &b, Value value) {
      if (value == counter)
        return tape.counterAt(b, step);
      return stored.contains(value) ? tape.recall(b, value, step) : rewound.lookup(value);
    };
    Supplier supplier(forward.body(), load);
    supplier.equivalents = std::move(undone);
    supplier.supplyAll(backward.body());
  }

private:
  /// Rather than store a carry that is updated in place, the backward loop starts from its final
  /// state and undoes the updates.
  bool rewindCarries() {
    bool hasChanged = false;
    for (unsigned carry = 0; carry < forward.carryCount(); ++carry) {
      SmallVector<Value> states = statesOf(forward, carry);
      if (llvm::none_of(states, [&](Value state) { return stored.contains(state); }) ||
          llvm::any_of(states, [&](Value state) { return needs.free.contains(state); }))
        continue;
      hasChanged = true;
      needs.free.insert_range(states);
      unsigned added = backward.addCarry(forward.result(carry));
      rewound[states.front()] = backward.argument(added);
      backward.next(added).set(states.back());
      for (auto [after, before] : llvm::zip(states, llvm::drop_begin(states))) {
        Operation *undo = buildUndo(after.getDefiningOp());
        undone[before] = undo->getResult(0);
        // Recomputing these might need the state that they restore.
        needs.read.insert_range(undo->getOperands());
        needs.fixed.insert_range(undo->getOperands());
      }
    }
    return hasChanged;
  }

  Tape &tape;
  Loop &forward, &backward;
  Needs needs;
  Value counter;
  DenseSet<Value> stored;
  /// The backward carry that holds a forward carry's last state, and what restores each other one.
  DenseMap<Value, Value> rewound, undone;
};

/// A value of this type for the branch that does not compute it.
Value filler(Builder &b, Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return b.scalar(type, 0);
  Sizes sizes;
  for (int64_t size : tensor.getShape())
    sizes.push_back(ShapedType::isDynamic(size) ? OpFoldResult(b.index(0)) : b.getIndexAttr(size));
  return b.zeros(sizes, tensor.getElementType());
}

} // namespace

void supplyLoopResiduals(Tape &tape, Loop &backward) { LoopResiduals(tape, backward).supply(); }

void supplyBranchResiduals(Operation *&branch, unsigned side, Block &backward) {
  Block &forward = branch->getRegion(side).front(), &other = branch->getRegion(1 - side).front();
  DenseSet<Value> stored = planStorage(findNeeds(forward, backward));
  Builder b(&other.back());
  SmallVector<Value> results;
  for (Operation &op : forward)
    for (Value result : op.getResults())
      if (stored.contains(result))
        results.push_back(result);
  for (Value result : results) {
    appendOperand(&forward.back(), result);
    appendOperand(&other.back(), filler(b, result.getType()));
  }
  branch = extend(branch, {}, ValueRange(results).getTypes());
  IRMapping loaded;
  loaded.map(results, branch->getResults().take_back(results.size()));
  auto load = [&](Builder &, Value value) { return loaded.lookupOrNull(value); };
  Supplier(forward, load).supplyAll(backward);
}

} // namespace kina::autodiff
