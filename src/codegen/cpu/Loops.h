// Loops over one dimension, in vectors or unrolled. Nothing is masked: what a whole vector does not
// cover is done in narrower ones.
#pragma once

#include "codegen/cpu/Index.h"

namespace kina::cpu {

/// Part number `index` of a dimension, where each part is `steps` whole vectors. The default is the
/// whole dimension.
struct Chunk {
  Reg index = nullptr;
  int64_t steps = 0;
};

/// Calls `body` with the index of a vector's first lane, and the vector's width.
void forEachVector(CodeBuilder &b, Reg size, int64_t width, Chunk chunk,
                   function_ref<void(const Index &, int64_t)> body);

/// The widths that `forEachVector` may use, in decreasing order.
SmallVector<int64_t, 3> vectorWidths(const CodeBuilder &b, Reg size, int64_t width);

/// Runs `body` for each index of the chunk, with `factor` copies of it in each iteration.
void forEachUnrolled(CodeBuilder &b, Reg size, int64_t factor, Chunk chunk,
                     function_ref<void(const Index &)> body);

/// Loops over `dims`, outermost first, setting their entries of `point`.
void forEachPoint(CodeBuilder &b, ArrayRef<int64_t> dims, ArrayRef<Reg> sizes, Indices &point,
                  function_ref<void()> body);

} // namespace kina::cpu
