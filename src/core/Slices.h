// Slices with strides. MLIR refuses one that starts at the end of its axis, even if it takes
// nothing, so these build no op for a slice that is known to be empty. Nor do they for one that is
// known to lie outside, as when a declared size contradicts a dynamic bound: the run fails there.
#pragma once

#include "core/Builder.h"

namespace kina {

Value stridedSlice(Builder &b, Value input, ArrayRef<OpFoldResult> offsets,
                   ArrayRef<OpFoldResult> sizes, ArrayRef<OpFoldResult> strides);
Value insertStridedSlice(Builder &b, Value update, Value target, ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> strides);

} // namespace kina
