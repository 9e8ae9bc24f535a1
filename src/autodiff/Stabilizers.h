#pragma once

#include "core/Ops.h"

namespace kina::autodiff {

/// Stops the gradient of each maximum that provably cancels, as in softmax and log-sum-exp. Its
/// gradient is zero but costs several passes, and JAX's export drops the stop that its source has.
void stopStabilizers(Operation *root);

} // namespace kina::autodiff
