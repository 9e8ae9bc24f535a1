#include "autodiff/Rules.h"

namespace kina::autodiff {

static const RuleTable &rules() {
  static const RuleTable table = [] {
    RuleTable all;
    addScalarRules(all);
    addShapeRules(all);
    addConvRules(all);
    addPoolRules(all);
    addIndexingRules(all);
    addMatrixRules(all);
    addLapackRules(all);
    addCollectiveRules(all);
    return all;
  }();
  return table;
}

bool isPiecewiseConstant(Operation *op) {
  return isa<StopGradientOp, math::FloorOp, math::CeilOp, math::RoundOp, math::RoundEvenOp,
             math::TruncOp>(op);
}

LogicalResult linearize(Operation *op, Tangents &tangents) {
  if (isPiecewiseConstant(op) || llvm::none_of(op->getResults(), isDifferentiable) ||
      llvm::none_of(inputsOf(op), [&](Value input) { return tangents.of(input); }))
    return success();
  Location outer = tangents.b.getLoc();
  tangents.b.setLoc(op->getLoc());
  auto rule = rules().linearizations.find(op->getName().getTypeID());
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    linearizeLinalg(structured, tangents);
  else if (rule != rules().linearizations.end())
    rule->second(op, tangents);
  else
    tangents.refuse(op) << "it has no derivative rule";
  tangents.b.setLoc(outer);
  return failure(tangents.hasFailed);
}

static bool isEmptyTensor(Value value) {
  return isTensor(value) && llvm::is_contained(tensorTypeOf(value).getShape(), 0);
}

void transpose(ArrayRef<Operation *> ops, Cotangents &cotangents) {
  SmallVector<Operation *> linearOps;
  for (Operation *op : ops) {
    if (llvm::none_of(inputsOf(op), [&](Value input) { return cotangents.isLinear(input); }))
      continue;
    linearOps.push_back(op);
    cotangents.linear.insert_range(llvm::make_filter_range(op->getResults(), isDifferentiable));
  }
  for (Operation *op : llvm::reverse(linearOps)) {
    for (Value result : llvm::make_filter_range(op->getResults(), isEmptyTensor))
      cotangents.takeWide(result);
    if (llvm::none_of(op->getResults(), [&](Value result) { return cotangents.has(result); }))
      continue;
    auto rule = rules().transpositions.find(op->getName().getTypeID());
    if (auto structured = dyn_cast<linalg::LinalgOp>(op))
      transposeLinalg(structured, cotangents);
    else if (rule != rules().transpositions.end())
      rule->second(op, cotangents);
    else
      llvm::report_fatal_error("a linearisation built " + op->getName().getStringRef());
  }
}

void applyToTangents(Operation *op, Tangents &tangents) {
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return isDifferentiable(operand) ? tangents.orZeros(operand) : operand;
  });
  Operation *copy = tangents.b.clone(*op);
  copy->setOperands(operands);
  tangents.set(op->getResult(0), copy->getResult(0));
}

Value cloneWith(Builder &b, Operation *op, ArrayRef<std::pair<unsigned, Value>> operands) {
  Operation *copy = b.clone(*op);
  for (auto [position, value] : operands)
    copy->setOperand(position, value);
  return copy->getResult(0);
}

} // namespace kina::autodiff
