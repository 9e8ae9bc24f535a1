// Reductions that choose among their terms, as argmax does.
#pragma once

#include "codegen/cpu/KernelScope.h"

namespace kina::cpu {

/// The results at one point of a row reduction that has no combiners.
SmallVector<Reg> emitChoice(Scope &scope, const Stage &stage, ArrayRef<Index> point);

} // namespace kina::cpu
