// Scans, sorts and scatters as a few passes in which every element is computed independently. That
// is more work than the plain loops, but a GPU does it without waiting for the host.
#pragma once

#include "optimize/expand/LoopBuilder.h"

namespace kina::expand {

/// Gives scalars from the earlier elements followed by the later ones.
using PairFn = function_ref<Values(ValueRange)>;

/// An inclusive scan with an associative `combine`.
Values scanInParallel(LoopBuilder &b, ValueRange inputs, size_t axis, PairFn combine);
/// A stable sort. `goesFirst` gives one boolean.
Values sortInParallel(LoopBuilder &b, ValueRange inputs, size_t axis, PairFn goesFirst);
/// Gives nothing where plain loops are better.
std::optional<Values> scatterInParallel(LoopBuilder &b, ScatterOp op);

/// Whether a body on accumulators and elements may be regrouped.
bool isAssociative(Block &body);

/// Positions are i32 here, which a GPU has natively.
Value toWord(LoopBuilder &b, OpFoldResult size);
Value wordIndex(LoopBuilder &b, size_t loop);
/// In a generic whose first loops are the tensors' dimensions: the elements at the current point,
/// but for `position` along `axis`.
Values readAlong(LoopBuilder &b, ValueRange tensors, size_t axis, Value position);
/// For each point of `sizes`, the largest i32 below 2^bits that `holds`, taking it that 0 does, and
/// that every number does up to that one.
Value searchLargest(LoopBuilder &b, ArrayRef<OpFoldResult> sizes, OpFoldResult bits,
                    function_ref<Value(Value)> holds);

} // namespace kina::expand
