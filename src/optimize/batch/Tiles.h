// What the passes that cut work into tiles share.
#pragma once

#include "optimize/expand/LoopBuilder.h"
#include "target/CpuTarget.h"

namespace kina {

/// Offsets that are zero but along `dim`.
Sizes offsetsAlong(Builder &b, Value tensor, int64_t dim, Value first);

/// The `width` items of `whole` from `first`, along `dim`. An independent loop's tiles must
/// hardly overlap.
Value tileOf(expand::LoopBuilder &b, Value whole, int64_t dim, Value first, int64_t width);

void tileSums(func::FuncOp function, const CpuTarget &target);

} // namespace kina
