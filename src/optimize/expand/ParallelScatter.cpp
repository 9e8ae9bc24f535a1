// Each element of the target collects its own updates, so nothing races and nothing is atomic. A
// few updates are simply searched. Many are sorted by place, and a scan combines those of each.

#include "optimize/expand/Parallel.h"

#include "core/Lowered.h"

namespace kina::expand {
namespace {

/// A place is a position along the indexed axes, numbered in row-major order.
class Collector {
public:
  Collector(LoopBuilder &b, ScatterOp op)
      : b(b), op(op), body(op.getBody().front()), sizes(b.sizes(op.getTargets()[0])),
        count(b.product(b.sizes(op.getIndices()[0]))) {
    Sizes updateSizes{count};
    for (auto [dim, size] : llvm::enumerate(sizes)) {
      bool isIndexed = llvm::is_contained(op.getAxes(), int64_t(dim));
      (isIndexed ? placeSizes : updateSizes).push_back(size);
      if (!isIndexed)
        otherDims.push_back(int64_t(dim));
    }
    for (Value update : op.getUpdates())
      updates.push_back(b.reshape(update, updateSizes));
    places =
        b.reshape(b.elementwise(op.getIndices(), [&](ValueRange x) { return placeOf(x); }), count);
  }

  Values search() {
    int64_t rank = std::ssize(sizes);
    SmallVector<int64_t> updateLoops{rank};
    llvm::append_range(updateLoops, otherDims);
    SmallVector<AffineMap> maps{b.projection(rank + 1, rank)};
    maps.append(updates.size(), b.projection(rank + 1, updateLoops));
    maps.append(updates.size(), b.projection(rank + 1, llvm::to_vector(llvm::seq(rank))));
    return b.accumulate(concatenate(places, updates), op.getTargets(), maps, [&](ValueRange x) {
      return combineIf(areEqual(x[0], numberOf(indicesOf(op.getAxes()))),
                       x.take_back(updates.size()), x.slice(1, updates.size()));
    });
  }

  Values sortAndScan() {
    Value order = b.generate(count, [&](ValueRange at) { return toWord(b, at[0]); });
    Values sorted = sortInParallel(b, {places, order}, 0, [&](ValueRange x) {
      return Values{b.make<arith::CmpIOp>(arith::CmpIPredicate::ult, x[0], x[2])};
    });
    Values totals = totalsSoFar(sorted[0], sorted[1]);

    // For each place, the last sorted update that is not beyond it, or else the first.
    Value last = toWord(b, b.minus(count, b.getIndexAttr(1)));
    OpFoldResult bits = b.ceilLog2(b.addSizes(count, b.getIndexAttr(1)));
    auto placeAt = [&](Value position) { return readAlong(b, sorted[0], 0, position)[0]; };
    Value ends = searchLargest(b, placeSizes, bits, [&](Value tried) {
      auto atMost = [&](Value left, Value right) {
        return b.make<arith::CmpIOp>(arith::CmpIPredicate::ule, left, right);
      };
      Value own = numberOf(indicesOf(llvm::to_vector(llvm::seq(std::ssize(placeSizes)))));
      return b.both(atMost(tried, last), atMost(placeAt(b.make<arith::MinUIOp>(tried, last)), own));
    });
    return b.update(op.getTargets(), {}, [&](ValueRange old) {
      Values indices = indicesOf(op.getAxes());
      Value end = b.read(ends, indices)[0];
      Place from =
          concatenate(b.make<arith::IndexCastOp>(b.getIndexType(), end), indicesOf(otherDims));
      return combineIf(areEqual(placeAt(end), numberOf(indices)), old, b.read(totals, from));
    });
  }

private:
  Value areEqual(Value left, Value right) {
    return b.make<arith::CmpIOp>(arith::CmpIPredicate::eq, left, right);
  }

  Values indicesOf(ArrayRef<int64_t> loops) {
    return llvm::map_to_vector(
        loops, [&](int64_t loop) -> Value { return linalg::IndexOp::create(b, loop); });
  }

  Value numberOf(ValueRange indices) {
    Value number = b.integer(b.getI32Type(), 0);
    for (auto [index, size] : llvm::zip_equal(indices, placeSizes))
      number = b.add(b.multiply(number, toWord(b, size)), toWord(b, index));
    return number;
  }

  /// Indices out of range get a number beyond every place.
  Value placeOf(ValueRange indices) {
    Value place = numberOf(indices);
    for (auto [index, size] : llvm::zip_equal(indices, placeSizes))
      place = b.choose(b.isBelow(index, size), place, b.integer(b.getI32Type(), -1));
    return place;
  }

  /// The body's results if `condition` holds, and else `otherwise`.
  Values combineIf(Value condition, ValueRange old, ValueRange next, ValueRange otherwise = {}) {
    Values results = b.inlineBlock(body, concatenate(old, next));
    for (auto [result, other] : llvm::zip_equal(results, otherwise.empty() ? old : otherwise))
      result = b.choose(condition, result, other);
    return results;
  }

  /// Each sorted update, combined with those before it that have its place.
  Values totalsSoFar(Value sortedPlaces, Value order) {
    Sizes updateSizes = b.sizes(updates[0]);
    AffineMap first = b.projection(updateSizes.size(), 0);
    Values inOrder = b.map(updateSizes, order, first,
                           [&](ValueRange x) { return readAlong(b, updates, 0, x[0]); });
    Values scanned = scanInParallel(
        b, concatenate(b.broadcast(sortedPlaces, updateSizes, 0), inOrder), 0, [&](ValueRange x) {
          ValueRange earlier = x.take_front(x.size() / 2), later = x.drop_front(x.size() / 2);
          return concatenate(later[0],
                             combineIf(areEqual(earlier[0], later[0]), earlier.drop_front(),
                                       later.drop_front(), later.drop_front()));
        });
    return Values(llvm::drop_begin(scanned));
  }

  LoopBuilder &b;
  ScatterOp op;
  Block &body;
  Sizes sizes, placeSizes;
  OpFoldResult count;
  SmallVector<int64_t> otherDims;
  /// With one leading dimension of `count`.
  Values updates;
  Value places;
};

} // namespace

std::optional<Values> scatterInParallel(LoopBuilder &b, ScatterOp op) {
  // A handful of small updates to a large target are best made in place, one by one.
  constexpr int64_t kHandful = 16, kLargeRatio = 1024;
  // A sort takes a dozen dispatches, in which a GPU makes about this many comparisons.
  constexpr int64_t kCheapSearch = 1 << 22, kLongestSearch = 4096;
  OpFoldResult count = b.product(b.sizes(op.getIndices()[0]));
  int64_t known = getConstantIntValue(count).value_or(INT32_MAX);
  int64_t targetSize = estimateProduct(b.sizes(op.getTargets()[0]));
  if (known <= kHandful && targetSize / kLargeRatio >= estimateProduct(b.sizes(op.getUpdates()[0])))
    return std::nullopt;
  bool canSort = isAssociative(op.getBody().front());
  if (known <= kLongestSearch &&
      (!canSort || known <= std::max(kHandful, kCheapSearch / targetSize)))
    return Collector(b, op).search();
  if (!canSort)
    return std::nullopt;
  return b.when(b.isPositive(count), op.getTargets(),
                [&] { return Collector(b, op).sortAndScan(); });
}

} // namespace kina::expand
