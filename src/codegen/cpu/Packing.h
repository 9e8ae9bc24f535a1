// Moving elements into the order that a register tile reads.
#pragma once

#include "codegen/cpu/Index.h"

namespace kina::cpu {

constexpr int64_t kTransposeTile = 8;

/// Transposes `kTransposeTile` vectors of as many lanes.
void transposeTile(CodeBuilder &b, SmallVectorImpl<Reg> &rows);

/// Panels in a thread's scratch memory, each of which has room for `depth` steps.
struct PanelBlock {
  Reg memory = nullptr;
  Type element;
  int64_t width = 0;
  int64_t depth = 0;

  Index offsetOf(CodeBuilder &b, const Index &panel, const Index &step) const {
    return (panel * (depth * width)).plus(b, step * width);
  }
};

/// Gives `lanes` elements of a matrix, along whichever of its indices is consecutive.
using MatrixReader = function_ref<Reg(const Index &column, const Index &step, int64_t lanes)>;

/// Fills the block from a matrix of `columns` by `steps`. The last column is repeated to the end of
/// its panel.
void packBlock(CodeBuilder &b, const PanelBlock &block, Reg columns, Reg steps,
               bool isContiguousAlongSteps, MatrixReader read);

} // namespace kina::cpu
