#pragma once

#include "autodiff/Activity.h"

namespace kina::autodiff {

/// Adds tangent code to a forward request's body, and gives the outputs' tangents. A custom
/// gradient leaves a reverse request behind.
FailureOr<SmallVector<Value>> buildTangents(DifferentiateOp request, const Activity &activity);

} // namespace kina::autodiff
