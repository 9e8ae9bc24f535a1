// A bottom-up merge sort of each line. Its passes go back and forth between the two rows of a
// scratch tensor, and its merges select rather than branch, since their outcome is unpredictable.
#include "optimize/expand/Expansions.h"

namespace kina::expand {
namespace {

struct MergeSort {
  LoopBuilder &b;
  Block &goesFirst;
  OpFoldResult length;

  /// Merges the two sorted runs of `width` that start at `begin` in row `from`.
  Values merge(ValueRange rows, Value from, Value begin, Value width) {
    Value one = b.index(1), to = b.minus(one, from), last = b.minus(length, one);
    Value total = b.index(length);
    Value middle = b.smaller(b.plus(begin, width), total);
    Value end = b.smaller(b.plus(middle, width), total);
    auto step = [&](Value position, ValueRange state) {
      Value left = state[0];
      Value right = b.minus(b.plus(position, middle), left);
      ValueRange current = state.drop_front();
      // The head of a run that has ended is read, in bounds, and then ignored.
      Values lefts = b.read(current, {from, b.smaller(left, last)});
      Values rights = b.read(current, {from, b.smaller(right, last)});
      Value isRightFirst = b.inlineBlock(goesFirst, concatenate(rights, lefts))[0];
      Value hasRight = b.isBelow(right, end);
      Value leftHasEnded = b.make<arith::CmpIOp>(arith::CmpIPredicate::uge, left, middle);
      Value takesRight = b.make<arith::OrIOp>(b.both(hasRight, isRightFirst), leftHasEnded);
      Values taken;
      for (auto [fromLeft, fromRight] : llvm::zip_equal(lefts, rights))
        taken.push_back(b.choose(takesRight, fromRight, fromLeft));
      Value nextLeft = b.choose(takesRight, left, b.plus(left, one));
      return concatenate(nextLeft, b.write(taken, current, {to, position}));
    };
    Values merged = b.loop(begin, end, concatenate(begin, rows), step);
    merged.erase(merged.begin());
    return merged;
  }

  Value rowBefore(Value pass) { return b.make<arith::AndIOp>(pass, b.index(1)); }

  Values sort(ValueRange lines) {
    Values rows = llvm::map_to_vector(lines, [&](Value line) {
      return b.empty({b.getIndexAttr(2), length}, getElementTypeOrSelf(line));
    });
    rows = b.write(lines, rows, {b.index(0), nullptr});
    OpFoldResult passCount = b.ceilLog2(length);
    rows = b.loop(b.getIndexAttr(0), passCount, rows, [&](Value pass, ValueRange before) {
      Value width = b.powerOfTwo(pass), span = b.plus(width, width);
      Value roundedUp = b.plus(b.minus(length, b.getIndexAttr(1)), span);
      Value pairCount = b.make<arith::DivUIOp>(roundedUp, span);
      return b.loop(b.getIndexAttr(0), pairCount, before, [&](Value pair, ValueRange current) {
        Value from = rowBefore(pass);
        return merge(current, from, b.times(pair, span), width);
      });
    });
    return b.read(rows, {rowBefore(b.index(passCount)), nullptr});
  }
};

} // namespace

Values expandSort(LoopBuilder &b, SortOp op) {
  Sizes outer = b.sizes(op.getInputs()[0]);
  MergeSort sorter{b, op.getBody().front(), std::exchange(outer[op.getAxis()], nullptr)};
  return b.loopNest(outer, op.getInputs(), [&](const Place &line, ValueRange tensors) {
    return b.write(sorter.sort(b.read(tensors, line)), tensors, line);
  });
}

} // namespace kina::expand
