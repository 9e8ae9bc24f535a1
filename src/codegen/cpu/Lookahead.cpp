#include "codegen/cpu/Lookahead.h"

namespace kina::cpu {

bool comesFromMemory(ContractionNest &nest, Value packed) {
  int64_t bytes = estimateProduct(sizesOf(packed)) * elementBytes(getElementTypeOrSelf(packed));
  return bytes >= nest.b.target.l2Bytes && !nest.scope.firstRow && !nest.ownPanels.memory;
}

/// A dynamic number of rows that ends in a short tile most likely has no other.
bool isOnlyTile(const ContractionNest &nest, const Tile &tile) {
  return nest.hasStaticRows() ? nest.estimate(nest.rowLoops) <= nest.blocking.tile.rows
                              : 2 * std::ssize(tile.rows) <= nest.blocking.tile.rows;
}

Lookahead::Lookahead(ContractionNest &nest, const Tile &tile, Value packed, int64_t roundBytes)
    : b(nest.b) {
  if (!comesFromMemory(nest, packed))
    return;
  const Blocking &blocking = nest.blocking;
  ArrayRef<int64_t> reduction = nest.contraction.reductionLoops;
  AffineMap map = nest.generic.getIndexingMapsArray()[1];
  Sizes sizes = sizesOf(packed);
  int64_t element = elementBytes(getElementTypeOrSelf(packed));
  Reg panelBytes = b.size(blocking.tile.columns * element);
  Indices first;
  for (auto [dim, size] : llvm::enumerate(sizes)) {
    int64_t loop = map.getDimPosition(dim);
    bool isStep = llvm::is_contained(reduction, loop);
    first.push_back(isStep ? Index() : nest.loops[loop]);
    if (isStep)
      panelBytes = b.multiply(panelBytes, nest.scope.size(size));
  }
  Reg panel = offsetOf(nest.scope, packed, first, 1)
                  .addressIn(b, nest.scope.address(nest.scope.plan.placeOf(packed)), element);

  // Without passes, the block stays in the cache for all rows. With them, it is one task's.
  Reg partBytes = panelBytes, distance = b.multiply(panelBytes, b.size(blocking.panelsPerTask));
  // This tile has the turn-th of the equal shares of what lies `distance` ahead.
  Reg sharers = b.divideUp(nest.rowCount, blocking.tile.rows);
  // A short tile that ends a dynamic number of rows takes no share.
  if (int64_t rows = blocking.tile.rows; !nest.hasStaticRows())
    sharers = b.CreateBinaryIntrinsic(llvm::Intrinsic::smax,
                                      b.divide(b.add(nest.rowCount, b.size((rows - 1) / 2)), rows),
                                      b.size(1));
  Reg before = b.multiply(tile.rowBlock, b.size(blocking.tilesPerTask));
  Reg turn = b.add(before, tile.number);
  if (blocking.depthPerPass) {
    partBytes = b.multiply(b.product(nest.sizesOf(reduction.drop_front())),
                           b.size(blocking.depthPerPass * blocking.tile.columns * element));
    // After the last pass, the task for the next rows starts this panel again.
    Reg hasMoreRows = b.CreateICmpSLT(b.add(before, b.size(blocking.tilesPerTask)), sharers);
    distance = b.CreateSelect(tile.isLastPass, b.CreateSelect(hasMoreRows, b.size(0), distance),
                              b.multiply(b.add(tile.pass, b.size(1)), partBytes));
    sharers = b.minimum(sharers, b.size(blocking.tilesPerTask));
    turn = tile.number;
  }
  // A product with no rows never runs this, but it must not divide by a constant zero.
  sharers = knownValue(sharers) == 0 ? b.size(1) : sharers;
  next = b.variableHolding(
      b.advance(panel, b.add(distance, b.CreateUDiv(b.multiply(turn, partBytes), sharers))));
  bytesPerRound = b.CreateUDiv(b.add(sharers, b.size(roundBytes - 1)), sharers);
  linesPerRound = llvm::divideCeil(knownValue(bytesPerRound).value_or(roundBytes), kCacheLine);
}

void Lookahead::fetch() {
  if (!next)
    return;
  Reg address = b.get(next);
  auto fetchLines = [&](int64_t first, int64_t end) {
    for (int64_t line = first; line < end; ++line)
      b.prefetch(b.advance(address, b.size(line * kCacheLine)));
  };
  // Many tiles have a small share each, and would fetch the same lines again and again.
  constexpr int64_t kFewLines = 2;
  fetchLines(0, std::min(linesPerRound, kFewLines));
  if (linesPerRound > kFewLines)
    b.branch(b.CreateICmpSGT(bytesPerRound, b.size(kFewLines * kCacheLine)),
             [&] { fetchLines(kFewLines, linesPerRound); });
  b.set(next, b.advance(address, bytesPerRound));
}

} // namespace kina::cpu
