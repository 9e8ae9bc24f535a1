// Weights that come from memory arrive while the ones before them are used. A block of panels
// meets several tiles, and each of those fetches its share of the next block, a little in every
// round of its loop:
//
//   this block:  tile 0 reads it all    tile 1 reads it all    tile 2 reads it all
//   next block:  [ its first third ]    [ its second third ]   [ its last third ]
#pragma once

#include "codegen/cpu/ContractionNest.h"

namespace kina::cpu {

class Lookahead {
public:
  /// `packed` has the panels, of which a round of the tile's loop reads `roundBytes`. The nest must
  /// be at the tile's first column.
  Lookahead(ContractionNest &nest, const Tile &tile, Value packed, int64_t roundBytes);

  /// Call this once in each round.
  void fetch();

private:
  CodeBuilder &b;
  /// Null if the panels do not come from memory.
  Variable next = nullptr;
  Reg bytesPerRound = nullptr;
  int64_t linesPerRound = 0;
};

bool comesFromMemory(ContractionNest &nest, Value packed);
/// Whether no other tile is likely to meet the tile's panel.
bool isOnlyTile(const ContractionNest &nest, const Tile &tile);

} // namespace kina::cpu
