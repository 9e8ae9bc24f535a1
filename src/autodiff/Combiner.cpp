#include "autodiff/Combiner.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kina::autodiff {

static Combiner match(Block &body, ValueRange accumulators, unsigned result) {
  DenseSet<Value> running(accumulators.begin(), accumulators.end());
  for (Operation &op : body)
    if (llvm::any_of(op.getOperands(), [&](Value operand) { return running.contains(operand); }))
      running.insert_range(op.getResults());

  Operation *op = body.back().getOperand(result).getDefiningOp();
  if (!op || !llvm::is_contained(op->getOperands(), accumulators[result]))
    return {};
  Combiner::Kind kind =
      llvm::TypeSwitch<Operation *, Combiner::Kind>(op)
          .Case<arith::AddFOp, complex::AddOp>([](auto) { return Combiner::Sum; })
          .Case<arith::MaximumFOp, arith::MaxNumFOp>([](auto) { return Combiner::Maximum; })
          .Case<arith::MinimumFOp, arith::MinNumFOp>([](auto) { return Combiner::Minimum; })
          .Default(Combiner::Other);
  if (kind == Combiner::Other)
    return {};
  Value term = op->getOperand(op->getOperand(0) == accumulators[result] ? 1 : 0);
  return running.contains(term) ? Combiner() : Combiner{kind, term};
}

Combiner combinerOf(linalg::LinalgOp op, unsigned result) {
  Block &body = *op.getBlock();
  if (op.getIndexingMapMatchingResult(op->getOpResult(result)).isPermutation())
    return {Combiner::Replace, body.back().getOperand(result)};
  return match(body, op.getRegionOutputArgs(), result);
}

bool isSum(linalg::LinalgOp op) {
  return op->getNumResults() == 1 &&
         match(*op.getBlock(), op.getRegionOutputArgs(), 0).kind == Combiner::Sum;
}

Combiner::Kind combinerKindOf(Region &body) {
  Block &block = body.front();
  if (block.getNumArguments() != 2)
    return Combiner::Other;
  if (block.back().getOperand(0) == block.getArgument(1))
    return Combiner::Replace;
  Combiner combiner = match(block, block.getArguments().take_front(), 0);
  return combiner.term == block.getArgument(1) ? combiner.kind : Combiner::Other;
}

} // namespace kina::autodiff
