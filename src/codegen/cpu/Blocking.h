// How a contraction is cut into tasks and passes, so that its operands stay in the caches.
#pragma once

#include "target/CpuTarget.h"

namespace kina::cpu {

/// Steps in one round of a tile's loop. With one, the loop's own overhead can cost a third.
constexpr int64_t kUnroll = 4;
/// What a dynamic size counts as when blocks are chosen.
constexpr int64_t kTypicalSize = 512;

struct ProductShape {
  int64_t batch, rows, columns;
  /// The steps of the outermost reduction loop, and of all those inside it.
  int64_t outerDepth, innerDepth;
  bool hasStaticRows, hasStaticDepth;
  int64_t elementBytes;
  int64_t panelWidth;
  /// One unless the rows are packed too.
  int64_t rowPanelWidth;
  /// Whether a row's steps are neighbours in memory.
  bool rowsAreRuns;
  /// Whether each task packs its own panels, and if so, whether from runs of steps.
  bool packsInTask, packsAlongSteps;
};

struct Blocking {
  RegisterTile tile;
  int64_t panelsPerTask;
  int64_t tilesPerTask;
  /// Indices of the outermost reduction loop in one pass; 0 if one pass does them all.
  int64_t depthPerPass;
};

Blocking chooseBlocking(const CpuTarget &target, const ProductShape &product);

Blocking chooseQuantizedBlocking(const CpuTarget &target, const ProductShape &product);

/// With this many f32 rows, a task dequantises its block of weights once, for the plain tile.
int64_t fewestRowsToUnpack(const CpuTarget &target);
/// Has the columns of `chooseQuantizedBlocking`, and passes that are multiples of `span`.
Blocking chooseUnpackingBlocking(const CpuTarget &target, const ProductShape &product,
                                 int64_t span);

/// For a stage of a row program, which takes `rows` at a time.
Blocking blockingOfRows(RegisterTile tile, int64_t rows, int64_t columns);

} // namespace kina::cpu
