// A GPU would leave a loop over single elements to the host. So a scan or a sort becomes a few maps
// over the whole tensor, in which each element finds its own value from the map before.
//
//   before:  y = cumsum(x)
//   after:   t[b] = x[8b] + ... + x[8b + 7];  s = cumsum(t), in the same way
//            y[i] = s[b - 1] + x[8b] + ... + x[i], where b = i / 8
//
// A sort is log2(n) merges, of runs that double. Scatters are in ParallelScatter.cpp. What does not
// fit, such as a scan whose combiner may not be regrouped, is left to `expandStructuredOps`.

#include "optimize/expand/Parallel.h"

#include "optimize/expand/Expand.h"

namespace kina::expand {

using Predicate = arith::CmpIPredicate;

Value toWord(LoopBuilder &b, OpFoldResult size) {
  return b.make<arith::IndexCastOp>(b.getI32Type(), b.index(size));
}

Value wordIndex(LoopBuilder &b, size_t loop) {
  return toWord(b, linalg::IndexOp::create(b, loop).getResult());
}

Values readAlong(LoopBuilder &b, ValueRange tensors, size_t axis, Value position) {
  Place place;
  for (size_t dim = 0; dim < size_t(rankOf(tensors[0])); ++dim)
    place.push_back(dim == axis ? b.make<arith::IndexCastOp>(b.getIndexType(), position)
                                : linalg::IndexOp::create(b, dim));
  return b.read(tensors, place);
}

static Values chooseAll(LoopBuilder &b, Value condition, ValueRange yes, ValueRange no) {
  Values chosen;
  for (auto [one, other] : llvm::zip_equal(yes, no))
    chosen.push_back(b.choose(condition, one, other));
  return chosen;
}

Value searchLargest(LoopBuilder &b, ArrayRef<OpFoldResult> sizes, OpFoldResult bits,
                    function_ref<Value(Value)> holds) {
  size_t rank = sizes.size();
  Value highest = toWord(b, b.minus(bits, b.getIndexAttr(1)));
  AffineMap maps[] = {b.projection(rank + 1, int64_t(rank)),
                      b.projection(rank + 1, llvm::to_vector(llvm::seq(int64_t(rank))))};
  // The input is never read: it only gives the loop over the bits its size.
  Value steps = b.empty(bits, b.getI8Type());
  return b.accumulate(steps, b.zeros(sizes, b.getI32Type()), maps, [&](ValueRange x) {
    Value bit = b.make<arith::SubIOp>(highest, wordIndex(b, rank));
    Value tried = b.add(x[1], b.make<arith::ShLIOp>(b.integer(b.getI32Type(), 1), bit));
    return Values{b.choose(holds(tried), tried, x[1])};
  })[0];
}

bool isAssociative(Block &body) {
  ValueRange results = body.getTerminator()->getOperands();
  return llvm::all_of(llvm::enumerate(results), [&](const auto &result) {
    Value pair[] = {body.getArgument(result.index()),
                    body.getArgument(results.size() + result.index())};
    Operation *op = result.value().getDefiningOp();
    return llvm::is_contained(pair, result.value()) ||
           (isa_and_nonnull<arith::AddFOp, arith::MulFOp, arith::MaximumFOp, arith::MinimumFOp,
                            arith::AddIOp, arith::MulIOp, arith::MaxSIOp, arith::MinSIOp,
                            arith::MaxUIOp, arith::MinUIOp, arith::AndIOp, arith::OrIOp,
                            arith::XOrIOp, complex::AddOp>(op) &&
            std::ranges::is_permutation(pair, Values(op->getOperands())));
  });
}

/// Each element adds up its own block so far, and the scan of the blocks' totals. `reach` is the
/// longest that the axis can be.
static Values scanBlocks(LoopBuilder &b, ValueRange inputs, size_t axis, PairFn combine,
                         int64_t reach) {
  constexpr int64_t kBlock = 8;
  auto word = [&](int64_t value) { return b.integer(b.getI32Type(), value); };
  // Folds the block that starts at `first`, up to and including `last`.
  auto fold = [&](Value first, Value last) {
    Values total = readAlong(b, inputs, axis, first);
    for (int64_t offset = 1; offset < std::min(kBlock, reach); ++offset) {
      Value next = b.add(first, word(offset));
      Values elements = readAlong(b, inputs, axis, b.make<arith::MinUIOp>(next, last));
      total = chooseAll(b, b.make<arith::CmpIOp>(Predicate::ule, next, last),
                        combine(concatenate(total, elements)), total);
    }
    return total;
  };

  Sizes sizes = b.sizes(inputs[0]), blockSizes = sizes;
  Values before;
  if (reach > kBlock) {
    blockSizes[axis] =
        getAsOpFoldResult(b.make<arith::CeilDivUIOp>(b.index(sizes[axis]), b.index(kBlock)));
    Value last = toWord(b, b.minus(sizes[axis], b.getIndexAttr(1)));
    Values totals = b.map(blockSizes, {}, {}, [&](ValueRange) {
      return fold(b.multiply(wordIndex(b, axis), word(kBlock)), last);
    });
    before = scanBlocks(b, totals, axis, combine, llvm::divideCeilSigned(reach, kBlock));
  }
  return b.map(sizes, {}, {}, [&](ValueRange) {
    Value position = wordIndex(b, axis), block = b.make<arith::DivUIOp>(position, word(kBlock));
    Values own = fold(b.multiply(block, word(kBlock)), position);
    if (before.empty())
      return own;
    Value previous = b.add(b.make<arith::MaxUIOp>(block, word(1)), word(-1));
    return chooseAll(b, b.make<arith::CmpIOp>(Predicate::eq, block, word(0)), own,
                     combine(concatenate(readAlong(b, before, axis, previous), own)));
  });
}

Values scanInParallel(LoopBuilder &b, ValueRange inputs, size_t axis, PairFn combine) {
  return scanBlocks(b, inputs, axis, combine,
                    getConstantIntValue(b.size(inputs[0], int64_t(axis))).value_or(INT32_MAX));
}

namespace {

/// Two neighbouring sorted runs, as seen from one position of their merge.
struct Merge {
  Merge(LoopBuilder &b, ValueRange lines, size_t axis, Value length, Value width)
      : b(b), lines(lines), axis(axis), last(b.add(length, b.integer(length.getType(), -1))) {
    Value position = wordIndex(b, axis);
    taken = b.make<arith::AndIOp>(position, b.add(b.add(width, width), minusOne()));
    left = minus(position, taken);
    leftLength = b.make<arith::MinUIOp>(width, minus(length, left));
    right = b.add(left, leftLength);
    rightLength = b.make<arith::MinUIOp>(width, minus(length, right));
    fewestLeft = minus(taken, b.make<arith::MinUIOp>(taken, rightLength));
  }

  Value minus(Value from, Value amount) const { return b.make<arith::SubIOp>(from, amount); }
  Value minusOne() const { return b.integer(b.getI32Type(), -1); }
  /// An offset beyond its run reads something else, which must be ignored.
  Values read(Value run, Value offset) const {
    return readAlong(b, lines, axis, b.make<arith::MinUIOp>(b.add(run, offset), last));
  }

  LoopBuilder &b;
  ValueRange lines;
  size_t axis;
  Value last;
  /// Where the runs start, and their lengths.
  Value left, right, leftLength, rightLength;
  /// How many elements go before this one, and how many of those must be from the left run.
  Value taken, fewestLeft;
};

} // namespace

/// A merge sort. Each position of a merge finds, by bisection, how many of the elements before it
/// are from the left run.
Values sortInParallel(LoopBuilder &b, ValueRange inputs, size_t axis, PairFn goesFirst) {
  Sizes sizes = b.sizes(inputs[0]);
  Value length = toWord(b, sizes[axis]);
  auto test = [&](Predicate predicate, Value left, Value right) {
    return b.make<arith::CmpIOp>(predicate, left, right);
  };
  auto mergeRuns = [&](Value pass, ValueRange lines) {
    Value width = toWord(b, b.powerOfTwo(pass));
    Value extra = searchLargest(b, sizes, b.plus(pass, b.getIndexAttr(1)), [&](Value tried) {
      Merge merge(b, lines, axis, length, width);
      Value count = b.add(merge.fewestLeft, tried);
      Values lefts = merge.read(merge.left, b.add(count, merge.minusOne()));
      Values rights = merge.read(merge.right, merge.minus(merge.taken, count));
      Value fits =
          test(Predicate::ule, count, b.make<arith::MinUIOp>(merge.taken, merge.leftLength));
      return b.choose(goesFirst(concatenate(rights, lefts))[0], b.integer(b.getI1Type(), 0), fits);
    });
    Values merged = b.apply(extra, [&](ValueRange found) {
      Merge merge(b, lines, axis, length, width);
      Value fromLeft = b.add(merge.fewestLeft, found[0]);
      Value fromRight = merge.minus(merge.taken, fromLeft);
      Values lefts = merge.read(merge.left, fromLeft), rights = merge.read(merge.right, fromRight);
      Value rightWins = b.both(test(Predicate::ult, fromRight, merge.rightLength),
                               goesFirst(concatenate(rights, lefts))[0]);
      Value leftHasEnded = test(Predicate::uge, fromLeft, merge.leftLength);
      return chooseAll(b, b.make<arith::OrIOp>(leftHasEnded, rightWins), rights, lefts);
    });
    for (auto [result, line] : llvm::zip_equal(merged, lines))
      result = b.castShape(result, line.getType());
    return merged;
  };
  return b.loop(b.getIndexAttr(0), b.ceilLog2(sizes[axis]), inputs, mergeRuns);
}

static std::optional<Values> replacementFor(LoopBuilder &b, Operation *op) {
  Block &body = op->getRegion(0).front();
  auto runBody = [&](ValueRange elements) { return b.inlineBlock(body, elements); };
  if (auto sort = dyn_cast<SortOp>(op))
    return sortInParallel(b, sort.getInputs(), sort.getAxis(), runBody);
  auto scan = dyn_cast<ScanOp>(op);
  if (!scan)
    return scatterInParallel(b, cast<ScatterOp>(op));
  if (!isAssociative(body))
    return std::nullopt;
  auto orient = [&](ValueRange tensors) {
    return llvm::map_to_vector(tensors, [&](Value tensor) {
      return scan.getReverse() ? b.reverse(tensor, int64_t(scan.getAxis())) : tensor;
    });
  };
  return orient(scanInParallel(b, orient(scan.getInputs()), scan.getAxis(), runBody));
}

} // namespace kina::expand

void kina::expandInParallel(func::FuncOp function) {
  auto fitsWords = [](Type type) {
    auto tensor = cast<ShapedType>(type);
    return !llvm::is_contained(tensor.getShape(), 0) &&
           (!tensor.hasStaticShape() || tensor.getNumElements() < INT32_MAX);
  };
  function.walk([&](Operation *op) {
    if (!isa<ScatterOp, ScanOp, SortOp>(op) || !llvm::all_of(op->getOperandTypes(), fitsWords))
      return;
    expand::LoopBuilder b(op);
    if (std::optional<expand::Values> values = replacementFor(b, op)) {
      for (auto [result, value] : llvm::zip_equal(op->getResults(), *values))
        result.replaceAllUsesWith(b.castShape(value, result.getType()));
      op->erase();
    }
  });
}
