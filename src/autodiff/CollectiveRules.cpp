// Collectives are linear. Each rank seeds its own outputs, so reverse mode gives a rank the
// gradient, for its own inputs, of the sum of all the ranks' outputs.

#include "autodiff/Rules.h"
#include "core/Collectives.h"

namespace kina::autodiff {
namespace {

void transposeSymmetric(Operation *op, Cotangents &c) {
  c.add(op->getOperand(0), cloneWith(c.b, op, {{0, c.take(op->getResult(0))}}));
}

void transposeAllGather(AllGatherOp op, Cotangents &c) {
  c.add(op.getInput(), reduceScatter(c.b, c.takeWide(op), op.getGroups()));
}

void transposeReduceScatter(ReduceScatterOp op, Cotangents &c) {
  c.add(op.getInput(), allGather(c.b, c.take(op), op.getGroups()));
}

void transposeBroadcast(BroadcastOp op, Cotangents &c) {
  RankList sources;
  int64_t rankCount = 0;
  for (ArrayRef<int64_t> group : groupsOf(op)) {
    llvm::append_range(sources, group.take_front(1));
    rankCount += std::ssize(group);
  }
  Value sum = allSum(c.b, c.takeWide(op), op.getGroups());
  c.add(op.getInput(), keepOnRanks(c.b, sum, sources, rankCount));
}

void transposePermute(PermuteOp op, Cotangents &c) {
  auto reversed = llvm::map_to_vector(
      groupsOf(op), [](ArrayRef<int64_t> pair) { return RankList{pair[1], pair[0]}; });
  Value cotangent = c.takeWide(op);
  c.add(op.getInput(),
        PermuteOp::create(c.b, cotangent.getType(), cotangent, groupsAttr(c.b, reversed)));
}

} // namespace

void addCollectiveRules(RuleTable &table) {
  table.linearization<AllSumOp, AllGatherOp, ReduceScatterOp, AllToAllOp, BroadcastOp, PermuteOp>(
      applyToTangents);
  table.transposition<AllSumOp, AllToAllOp>(transposeSymmetric);
  table.transposition<AllGatherOp>(transposeAllGather);
  table.transposition<ReduceScatterOp>(transposeReduceScatter);
  table.transposition<BroadcastOp>(transposeBroadcast);
  table.transposition<PermuteOp>(transposePermute);
}

} // namespace kina::autodiff
