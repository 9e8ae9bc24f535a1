// Instructions stay in the order that they are given, and that is usually one result after another.
// A body whose results share most of their work, as a butterfly's do, would then hold every input
// until its last result. So such a body keeps its own order, and stores each result when it is
// made.
//
//   by results:  s = a + b;  t = c + d;  y0 = s + t;  u = a - b;  ...;  store y0, y1, y2, y3
//   its own:     s = a + b;  u = a - b;  t = c + d;  v = c - d;  store s + t;  store s - t;  ...
#pragma once

#include "codegen/cpu/KernelScope.h"

namespace kina::cpu {

/// Emits a point of a stage that stores all the results of one map, as parts of tensors. False,
/// with nothing emitted, for any other stage.
bool emitInBodyOrder(KernelScope &scope, const Stage &stage, ArrayRef<Index> point, int64_t width);

} // namespace kina::cpu
