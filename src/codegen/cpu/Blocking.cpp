// A product is as fast as its operands reach the registers. A task's block of panels is read once
// for each of its tiles, so it is sized to stay in the cache, and a deep product is cut into
// passes.
//
//   each task:  a block of panels, and some tiles of rows
//     each pass:  a part of the depth, for which the block fits the second-level cache
//       each tile, each panel:  sums in registers

#include "codegen/cpu/Blocking.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>

namespace kina::cpu {

/// Keeps a tile's sums in the first-level cache until its epilogue.
constexpr int64_t kMostColumns = 256;
/// Enough for threads to even out their shares.
constexpr int64_t kWantedTasks = 32, kFewTasks = 8;
/// Lets an epilogue work on several vectors.
constexpr int64_t kFewestColumns = 64;

/// The size, at most `limit`, of the fewest equal parts that cover `total`.
static int64_t evenPart(int64_t total, int64_t limit) {
  return llvm::divideCeil(total, llvm::divideCeil(total, std::max<int64_t>(limit, 1)));
}

namespace {

/// A reduction longer than `deepest` is cut into passes of about `passDepth` steps. The panels of
/// one task and pass take at most `blockBytes`.
struct Limits {
  int64_t deepest, passDepth, blockBytes;
};

} // namespace

static Limits chooseLimits(const CpuTarget &target, const ProductShape &product, int64_t tiles) {
  // Passes also keep a very long f32 sum accurate.
  constexpr int64_t kLongestSum = 8192, kLongPass = 512, kShortPass = 256;
  int64_t stepBytes = product.panelWidth * product.elementBytes, cache = target.l2Bytes;
  // The block shares the cache with the next one, on its way in, and with the rows.
  int64_t usual = cache / 4, small = cache / 8;
  // Long runs are what memory gives fastest.
  if (product.packsInTask && product.packsAlongSteps)
    return {.deepest = small / stepBytes, .passDepth = small / stepBytes, .blockBytes = small};
  // Each step is then a stream of its own, and few tiles have little time to fetch them.
  if (product.packsInTask) {
    int64_t steps = tiles <= 4 ? 32 : 64;
    return {.deepest = steps, .passDepth = steps, .blockBytes = usual};
  }
  if (tiles == 1)
    return {.deepest = kLongestSum, .passDepth = kLongestSum, .blockBytes = usual};
  // Packed rows stream well from further away, so a smaller block is read faster at no cost.
  if (product.rowPanelWidth > 1)
    return {.deepest = small / stepBytes,
            .passDepth = kShortPass,
            .blockBytes =
                product.outerDepth * product.innerDepth > small / stepBytes ? usual : small};
  // Such rows share their cache lines with the next tiles, if those come soon.
  if (!product.rowsAreRuns)
    return {.deepest = kShortPass, .passDepth = kShortPass, .blockBytes = usual};
  // One pass saves storing partial sums, and serves while a panel leaves room in the cache.
  return {.deepest = cache / 2 / stepBytes, .passDepth = kLongPass, .blockBytes = usual};
}

Blocking chooseBlocking(const CpuTarget &target, const ProductShape &product) {
  Blocking result{};
  int64_t width = result.tile.columns = product.panelWidth;
  result.tile.rows = product.rowPanelWidth > 1
                         ? product.rowPanelWidth
                         : std::min(product.rows, target.mostTileRows(width, product.elementBytes));
  int64_t tiles = llvm::divideCeil(product.rows, result.tile.rows);
  int64_t panels = llvm::divideCeil(product.columns, width);

  Limits limits = chooseLimits(target, product, tiles);
  int64_t depth = product.outerDepth * product.innerDepth;
  if (depth > limits.deepest || !product.hasStaticDepth) {
    int64_t wanted = std::max<int64_t>(limits.passDepth / product.innerDepth, 1);
    result.depthPerPass =
        llvm::alignTo(product.hasStaticDepth ? evenPart(product.outerDepth, wanted) : wanted,
                      product.innerDepth == 1 ? kUnroll : 1);
    depth = result.depthPerPass * product.innerDepth;
  }

  int64_t mostPanels =
      std::min(limits.blockBytes / (depth * width * product.elementBytes), kMostColumns / width);
  if (product.packsInTask) {
    // A task takes every row, so that nothing is packed twice.
    constexpr int64_t kShortestRunBytes = 256;
    int64_t fewest =
        product.packsAlongSteps ? 1 : kShortestRunBytes / (width * product.elementBytes);
    int64_t share = product.batch * panels / (product.packsAlongSteps ? kWantedTasks : kFewTasks);
    result.panelsPerTask = evenPart(panels, std::min(mostPanels, std::max(fewest, share)));
    result.tilesPerTask = tiles;
    return result;
  }

  // There may be a single tile, and then only blocks of columns make tasks.
  if (!product.hasStaticRows)
    mostPanels =
        std::min(mostPanels, std::max(kFewestColumns / width, product.batch * panels / kFewTasks));
  // Every task of a deep product reads its panels from further away than the cache, so narrow
  // blocks make tasks more cheaply than short ones.
  constexpr int64_t kMostTiles = 32, kMostKeptTiles = 24, kDeepTasks = 12;
  if (result.depthPerPass) {
    int64_t rowBlocks = llvm::divideCeil(tiles, kMostKeptTiles);
    mostPanels = std::min(mostPanels, std::max(kFewestColumns / width,
                                               product.batch * rowBlocks * panels / kDeepTasks));
  }
  // A single tile reads each panel once, so it gains nothing from a block of them.
  result.panelsPerTask = tiles == 1 ? 1 : evenPart(panels, mostPanels);
  int64_t blocks = product.batch * llvm::divideCeil(panels, result.panelsPerTask);
  int64_t mostTiles = tiles * blocks / kWantedTasks;
  if (result.depthPerPass)
    mostTiles = std::clamp<int64_t>(tiles * blocks / kFewTasks, 1, kMostKeptTiles);
  result.tilesPerTask = evenPart(tiles, std::min(mostTiles, kMostTiles));
  return result;
}

static int64_t quantizedTileRows(const CpuTarget &target) { return target.vectorRegisters / 4; }

/// The weights are so small that a panel of any depth stays in the cache.
Blocking chooseQuantizedBlocking(const CpuTarget &target, const ProductShape &product) {
  constexpr int64_t kMostRows = 128;
  int64_t height = std::min(product.rows, quantizedTileRows(target));
  int64_t panels = llvm::divideCeil(product.columns, product.panelWidth);
  // A narrow matrix needs narrow blocks, or one thread would be left with the last of a few tasks.
  bool isNarrow = product.batch * product.columns < 2 * kFewTasks * kFewestColumns;
  int64_t columns = isNarrow ? kFewestColumns / 2 : kFewestColumns;
  return {.tile = {height, product.panelWidth},
          .panelsPerTask = evenPart(panels, columns / product.panelWidth),
          .tilesPerTask = evenPart(llvm::divideCeil(product.rows, height), kMostRows / height),
          .depthPerPass = 0};
}

int64_t fewestRowsToUnpack(const CpuTarget &target) {
  constexpr int64_t kFewestTiles = 6;
  return kFewestTiles * quantizedTileRows(target);
}

Blocking chooseUnpackingBlocking(const CpuTarget &target, const ProductShape &product,
                                 int64_t span) {
  constexpr int64_t kMostTiles = 44, kDeepestPass = 640;
  Blocking result = chooseQuantizedBlocking(target, product);
  result.tile.rows = target.mostTileRows(product.panelWidth, product.elementBytes);
  result.tilesPerTask = evenPart(llvm::divideCeil(product.rows, result.tile.rows), kMostTiles);
  result.depthPerPass = llvm::alignTo(evenPart(product.outerDepth, kDeepestPass), span);
  return result;
}

Blocking blockingOfRows(RegisterTile tile, int64_t rows, int64_t columns) {
  return {tile, evenPart(llvm::divideCeil(columns, tile.columns), kMostColumns / tile.columns),
          rows / tile.rows, 0};
}

} // namespace kina::cpu
