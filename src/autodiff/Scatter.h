// Builds gathers and scatters.
#pragma once

#include "autodiff/Values.h"

namespace kina::autodiff {

Value gather(Builder &b, Value source, ValueRange indices, ArrayRef<int64_t> axes);
/// Converts the updates to the target's type.
Value scatterAdd(Builder &b, Value target, ValueRange indices, ArrayRef<int64_t> axes,
                 Value updates);
Value scatterReplace(Builder &b, Value target, ValueRange indices, ArrayRef<int64_t> axes,
                     Value updates);

/// The part of a tensor whose leading indices are `leading`, without those dimensions.
Value readLeading(Builder &b, Value tensor, ValueRange leading);
Value writeLeading(Builder &b, Value part, Value tensor, ValueRange leading);

} // namespace kina::autodiff
