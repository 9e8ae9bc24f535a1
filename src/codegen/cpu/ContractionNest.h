// What the parts of a contraction's emitter share. ContractionKernel.cpp has its tasks and
// epilogue, ContractionTile.cpp its innermost loop, and Lookahead.cpp its prefetches.
#pragma once

#include "codegen/cpu/Blocking.h"
#include "codegen/cpu/KernelScope.h"
#include "codegen/cpu/Packing.h"
#include "core/Contraction.h"
#include "core/WeightOps.h"

namespace kina::cpu {

/// A contraction's loops, and the point in them that code is being emitted for.
struct ContractionNest {
  ContractionNest(KernelScope &scope, const Stage &stage);

  Sizes loopSizesOf(ArrayRef<int64_t> some) const;
  SmallVector<Reg> sizesOf(ArrayRef<int64_t> some) const;
  /// The product of some loops' sizes, with a guess for dynamic ones.
  int64_t estimate(ArrayRef<int64_t> some) const;

  bool hasStaticRows() const {
    return llvm::all_of(loopSizesOf(rowLoops), llvm::IsaPred<Attribute>);
  }
  int64_t blockColumns() const { return blocking.panelsPerTask * blocking.tile.columns; }
  /// How many of `total` items part number `part` has.
  Reg countInPart(Reg total, Reg part, int64_t perPart);
  /// The first index of the outermost reduction loop in a pass, and their number.
  std::pair<Index, Reg> stepsOf(Reg pass);

  Value packedOperand() { return generic.getInputs()[1]; }
  /// Whether the packed operand is not stored, so that each task packs its own block of it.
  bool packsInTask() { return !scope.plan.placeOf(packedOperand()) && !quantizedOperand(1); }
  /// Null unless that input is quantised.
  DequantizeOp quantizedOperand(unsigned side) {
    return generic.getInputs()[side].getDefiningOp<DequantizeOp>();
  }

  void setRow(ArrayRef<Index> point);
  /// The current point, as indices of the result.
  Indices currentPoint() const;
  /// One factor of the product at the current point.
  Reg factor(unsigned side, int64_t lanes);
  Reg add(Reg left, Reg right);

  KernelScope &scope;
  CodeBuilder &b;
  const Stage &stage;
  linalg::GenericOp generic;
  Contraction contraction;
  Type element;
  /// From `kDotAttr`, or null.
  const DotInstruction *dot = nullptr;
  Sizes loopSizes;
  SmallVector<Reg> sizes;
  Indices loops;
  int64_t columnLoop;
  SmallVector<int64_t> rowLoops, batchLoops;

  Blocking blocking{};
  Reg rowCount = nullptr;
  /// The scratch memory that tiles leave their sums in.
  Reg sums = nullptr;
  /// Has no memory unless the task packs or dequantises for itself.
  PanelBlock ownPanels;
};

/// Some rows by one panel, for one pass. Its first column is the nest's current one.
struct Tile {
  /// For each row, the indices of the row loops.
  ArrayRef<Indices> rows;
  /// Its task's block of rows, and its own number within that.
  Reg rowBlock, number;
  Reg pass, isLastPass;
  /// Within the task's block.
  Index panel;
  /// Where it lies in the nest's `sums`.
  Index firstSum;
};

/// Adds the tile's products to those of earlier passes.
void emitTile(ContractionNest &nest, const Tile &tile);
/// Writes the sums of the whole depth.
void emitQuantizedTile(ContractionNest &nest, const Tile &tile);

} // namespace kina::cpu
