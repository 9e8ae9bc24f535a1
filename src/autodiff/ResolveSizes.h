#pragma once

#include "core/Ops.h"

namespace kina::autodiff {

/// Replaces each tensor.dim by the earliest size known to equal it, so that no tensor is computed
/// or kept only for its sizes.
void resolveSizes(Block &block);

} // namespace kina::autodiff
