// Suppose that each element of the maximum moved by its own amount e. Every value computed from it
// is followed for as long as it only shifts by k * e or scales by exp(k * e). If all such values
// come back to k = 0, nothing depends on the maximum.

#include "autodiff/Stabilizers.h"

#include "autodiff/Combiner.h"
#include "autodiff/Values.h"

namespace kina::autodiff {
namespace {

/// How a scalar changes. With k = 0 it does not, whatever the kind.
struct Change {
  enum Kind { Shift, Scale, Unknown };
  Kind kind = Shift;
  int k = 0;

  bool is(Kind wanted) const { return kind != Unknown && (k == 0 || kind == wanted); }
  bool isNone() const { return is(Shift) && k == 0; }
};

struct TensorChange {
  Change change;
  /// The dimensions along which e varies, in the order of the maximum's.
  SmallVector<int64_t> dims;
};

Change changeOf(Operation *op, function_ref<Change(Value)> lookUp) {
  if (llvm::all_of(op->getOperands(), [&](Value operand) { return lookUp(operand).isNone(); }))
    return {};
  Change first = lookUp(op->getOperand(0)), last = lookUp(op->getOperands().back());
  int sign = isa<arith::SubFOp, arith::DivFOp>(op) ? -1 : 1;
  if (isa<arith::AddFOp, arith::SubFOp>(op) && first.is(Change::Shift) && last.is(Change::Shift))
    return {Change::Shift, first.k + sign * last.k};
  if (isa<arith::MulFOp, arith::DivFOp>(op) && first.is(Change::Scale) && last.is(Change::Scale))
    return {Change::Scale, first.k + sign * last.k};
  if (isa<math::ExpOp>(op) && first.is(Change::Shift))
    return {Change::Scale, first.k};
  if (isa<math::LogOp>(op) && first.is(Change::Scale))
    return {Change::Shift, first.k};
  if (isa<arith::ExtFOp, arith::TruncFOp>(op) || (isa<math::AbsFOp>(op) && first.is(Change::Scale)))
    return first;
  return {Change::Unknown};
}

SmallVector<int64_t> nonUnitDimsOf(Value tensor) {
  return llvm::filter_to_vector(llvm::seq(rankOf(tensor)), [&](int64_t dim) {
    return tensorTypeOf(tensor).getDimSize(dim) != 1;
  });
}

class Follower {
public:
  bool cancels(Value maximum) {
    record(maximum, {{Change::Shift, 1}, nonUnitDimsOf(maximum)});
    for (Operation *op = maximum.getDefiningOp(); !users.empty();) {
      op = op->getNextNode();
      if (!op || (users.erase(op) && !follow(op)))
        return false;
    }
    return true;
  }

private:
  void record(Value tensor, TensorChange change) {
    if (change.change.isNone())
      return;
    changes[tensor] = std::move(change);
    users.insert_range(tensor.getUsers());
  }

  bool follow(Operation *op) {
    if (auto structured = dyn_cast<linalg::LinalgOp>(op))
      return op->getNumResults() == 1 && followLinalg(structured);
    if (isa<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op))
      return followReshape(op->getOperand(0), op->getResult(0));
    return isa<tensor::DimOp>(op);
  }

  /// Only sizes of one may come or go.
  bool followReshape(Value source, Value result) {
    SmallVector<int64_t> from = nonUnitDimsOf(source), to = nonUnitDimsOf(result);
    TensorChange change = changes[source];
    for (int64_t &dim : change.dims) {
      if (from.size() != to.size() || !llvm::is_contained(from, dim))
        return false;
      dim = to[llvm::find(from, dim) - from.begin()];
    }
    record(result, change);
    return true;
  }

  bool followLinalg(linalg::LinalgOp op) {
    DenseMap<Value, Change> scalars;
    std::optional<AffineMap> loops;
    for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
      auto known = changes.find(operand->get());
      if (known == changes.end() || !op.payloadUsesValueFromOperand(operand))
        continue;
      AffineMap map = op.getMatchingIndexingMap(operand).getSubMap(
          llvm::to_vector_of<unsigned>(known->second.dims));
      if (loops && map != *loops)
        return false;
      loops = map;
      scalars[op.getMatchingBlockArgument(operand)] = known->second.change;
    }
    if (!loops)
      return !op.getNumReductionLoops();
    for (Operation &scalarOp : op.getBlock()->without_terminator())
      for (Value result : scalarOp.getResults())
        scalars[result] = changeOf(&scalarOp, [&](Value value) { return scalars.lookup(value); });

    Combiner combiner = combinerOf(op, 0);
    TensorChange result{scalars.lookup(combiner.term), {}};
    bool isScaledSum = combiner.kind == Combiner::Sum && result.change.is(Change::Scale) &&
                       uniformValueOf(op.getDpsInits()[0]) == 0.0;
    if (result.change.kind == Change::Unknown ||
        (combiner.kind != Combiner::Replace && !isScaledSum))
      return false;
    for (AffineExpr loop : loops->getResults()) {
      std::optional<unsigned> dim = op.getIndexingMapsArray().back().getResultPosition(loop);
      if (!dim)
        return false;
      result.dims.push_back(*dim);
    }
    record(op->getResult(0), result);
    return true;
  }

  DenseMap<Value, TensorChange> changes;
  /// The users of changed values that are still to be followed. One in another block stays here.
  DenseSet<Operation *> users;
};

} // namespace

void stopStabilizers(Operation *root) {
  // A maximum may be adjusted before its use, to keep it finite.
  SetVector<Value> candidates;
  root->walk([&](linalg::LinalgOp op) {
    if (op->getNumResults() != 1)
      return;
    Value result = op->getResult(0);
    auto isAdjusted = [&](Value input) {
      return candidates.contains(input) && input.getType() == result.getType();
    };
    if (combinerOf(op, 0).isExtremum() || llvm::any_of(op.getDpsInputs(), isAdjusted))
      candidates.insert(result);
  });
  for (Value candidate : candidates) {
    if (!Follower().cancels(candidate))
      continue;
    Builder b(candidate.getDefiningOp());
    b.setInsertionPointAfterValue(candidate);
    auto stop = StopGradientOp::create(b, candidate.getType(), candidate);
    candidate.replaceAllUsesExcept(stop, stop);
  }
}

} // namespace kina::autodiff
