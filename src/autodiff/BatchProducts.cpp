// A backward loop that adds an outer product to a weight's gradient reads and writes that whole
// matrix at every step, with one multiplication for each element. With its factors on tapes, the
// steps become the depth of one matrix product.
//
//   before:  for t { ...;  gw[i, j] += h[i] * g[j] }
//   after:   for t { ...;  H[t] = h;  G[t] = g };  gw[i, j] += H[t, i] * G[t, j]

#include "autodiff/BatchProducts.h"

#include "autodiff/Combiner.h"
#include "autodiff/Tape.h"

namespace kina::autodiff {

/// How many times larger than its factors a sum must be. Below that a step's own product already
/// does enough arithmetic for each element that it moves, and the tapes are no longer small.
constexpr int64_t kLeastSaving = 4;

static bool isThinProduct(linalg::LinalgOp op) {
  if (op.getNumDpsInputs() != 2 || op.hasDynamicShape() || op.hasIndexSemantics() ||
      !capturesOf(op).empty() || !isSum(op))
    return false;
  int64_t factorSize = 0;
  for (Value factor : op.getDpsInputs()) {
    if (!isTensor(factor) || factor.getParentBlock() != op->getBlock())
      return false;
    factorSize += tensorTypeOf(factor).getNumElements();
  }
  return kLeastSaving * factorSize <= tensorTypeOf(op->getResult(0)).getNumElements();
}

/// The ops that make the carry's next value, if they only add to it and nothing else reads it.
static SmallVector<linalg::LinalgOp> additionsTo(Loop loop, unsigned carry) {
  SmallVector<linalg::LinalgOp> additions;
  for (Value sum = loop.argument(carry); sum.hasOneUse(); sum = additions.back()->getResult(0)) {
    OpOperand &use = *sum.use_begin();
    if (&use == &loop.next(carry))
      return additions;
    auto op = dyn_cast<linalg::LinalgOp>(use.getOwner());
    if (!op || op->getBlock() != &loop.body() || !op.isDpsInit(&use) || !isSum(op))
      break;
    additions.push_back(op);
  }
  return {};
}

/// The op once for every step, as one op with a further, last loop.
static Value batch(Builder &b, Loop &loop, linalg::LinalgOp op, unsigned carry, Value start) {
  unsigned stepLoop = op.getNumLoops();
  Tape tape(loop);
  SmallVector<unsigned> stacks;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  for (auto [input, map] : llvm::zip(op.getDpsInputs(), maps)) {
    Value factor = input;
    if (auto transpose = factor.getDefiningOp<linalg::TransposeOp>();
        transpose && transpose.getInput().getParentBlock() == &loop.body()) {
      factor = transpose.getInput();
      map = transpose.getIndexingMapsArray()[0].compose(
          inversePermutation(transpose.getIndexingMapsArray()[1]).compose(map));
    }
    stacks.push_back(tape.stack(factor));
    map = map.shiftDims(1, stepLoop).insertResult(b.getAffineDimExpr(stepLoop), 0);
  }
  maps.back() = maps.back().shiftDims(1, stepLoop);
  return b.accumulate({loop.result(stacks[0]), loop.result(stacks[1])},
                      start ? start : loop.result(carry), maps,
                      [&](ValueRange x) { return b.inlineBlock(*op.getBlock(), x); })[0];
}

Value batchProducts(Builder &b, Loop &loop, unsigned carry) {
  // A barrier marks a checkpoint, which asks for less memory.
  if (!loop.body().getOps<BarrierOp>().empty())
    return {};
  Value sum;
  for (linalg::LinalgOp op : additionsTo(loop, carry)) {
    if (!isThinProduct(op))
      continue;
    sum = batch(b, loop, op, carry, sum);
    op->replaceAllUsesWith(op.getDpsInits());
    op->erase();
  }
  return sum;
}

} // namespace kina::autodiff
