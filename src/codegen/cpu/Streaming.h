// An ordinary store first reads its cache line, and later pushes out another. A kernel that moves
// about as much as the last cache holds gains nothing from either, so its large results go straight
// to memory: `y = f(x)` then crosses the memory bus twice, and not three times.
#pragma once

#include "codegen/cpu/KernelScope.h"

namespace kina::cpu {

/// Fills `scope.streamed`, for a kernel of maps and reductions.
void chooseStreamedBuffers(KernelScope &scope);
/// Orders those stores before the end of the kernel's tasks, which other threads wait for.
void finishStreams(KernelScope &scope);

} // namespace kina::cpu
