// Clean-up that stays within core IR, which upstream's canonicaliser does not.
#pragma once

#include "core/Ops.h"

namespace kina::autodiff {

/// Replaces each tensor.dim by the earliest size known to equal it, so that no tensor is computed
/// or kept only for its sizes.
void resolveSizes(Block &block);

/// Removes the ops, carries and branch results on which no result or effect depends.
void removeDeadCode(func::FuncOp function);

} // namespace kina::autodiff
