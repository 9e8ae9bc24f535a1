// One warp's share of a tile on NVIDIA's tensor cores. It is blocks of 16 by 8 sums, in each of
// which lane l has rows l / 4 and l / 4 + 8, at columns 2 (l % 4) and the next. That holds both for
// a warp's own products and for sm_90a's, where four warps with 16 rows each multiply as one.
#pragma once

#include "codegen/gpu/SlabRing.h"

namespace kina::gpu {

constexpr int64_t kWarpSize = 32, kBlockRows = 16, kBlockColumns = 8, kWarpsInProduct = 4;

class WarpTile {
public:
  /// The workgroup's warps lie in rows of `warpsAcross`.
  WarpTile(Scope &scope, int64_t rows, int64_t columns, int64_t warpsAcross, Type sum);

  /// Whether products run in the background, and take one block of rows in each warp.
  static bool isAsynchronous(const GpuTarget &target) { return target.multipliesAsynchronously; }

  /// A lane has this many rows and columns.
  int64_t ownRows() const { return rows / 8; }
  int64_t ownColumns() const { return columns / 4; }
  /// Where they lie in the workgroup's tile.
  Index rowOf(int64_t own) const { return firstRow + laneRow + own * 8; }
  Index columnOf(int64_t own) const {
    return firstColumn + laneColumn * 2 + own / 2 * kBlockColumns + own % 2;
  }
  Variable sum(int64_t row, int64_t column) const;

  /// Adds the products of `depth` steps, or starts to. With `restarts`, forgets the sums so far.
  void multiply(const SwizzledSlab &left, const SwizzledSlab &right, int64_t depth,
                bool restarts = false);
  /// The same with a left factor that `asFragments` gave.
  void multiply(ArrayRef<Reg> fragments, const SwizzledSlab &right);
  /// Waits for this tile's products, which `later` others may follow.
  void await(int64_t later = 0);
  /// The sums, rounded to `factor`, as the left factor of a product whose depth is their columns.
  Regs asFragments(Factor factor) const;

  /// Takes the sums through shared memory, which they overwrite, so that stores are wide.
  void write(const TileWriter &writer, int64_t tileRows, int64_t tileColumns) const;
  static int64_t bytesToWrite(int64_t tileRows, int64_t tileColumns);

  SmallVector<Variable, 0> sums;

private:
  Regs loadFragments(const SwizzledSlab &slab, bool isLeft, int64_t offset, int64_t step) const;
  nvidia::SharedFactor describe(const SwizzledSlab &slab, Reg first, int64_t step) const;
  void addSteps(const SwizzledSlab *left, ArrayRef<Reg> fragments, const SwizzledSlab &right,
                int64_t steps, bool restarts);

  Scope &scope;
  ShaderCode &code;
  int64_t rows, columns;
  Index lane, laneRow, laneColumn, firstRow, firstColumn;
  /// Of the four warps that multiply as one.
  Reg firstRowOfProduct;
};

} // namespace kina::gpu
