#pragma once

#include "autodiff/Activity.h"

namespace kina::autodiff {

/// Adds the backward pass to the end of a reverse request's body, and gives each primal's gradient.
FailureOr<SmallVector<Value>> buildGradients(DifferentiateOp request, Activity &activity);

} // namespace kina::autodiff
