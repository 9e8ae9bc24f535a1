// Quantises the last dimension of a tensor, in groups.
#pragma once

#include "core/Builder.h"
#include "core/WeightOps.h"

namespace kina {

/// Rounds f32 rows to signed bytes, with a scale for each `groupSize` of them. Each is stored in
/// `bits`.
DequantizeOp quantizeRows(Builder &b, Value rows, int64_t groupSize, int64_t bits);

/// Gives a float matrix back after a round trip through integers of `bits`, with a bf16 scale for
/// each `groupSize` along `dim`.
Value quantizeAndBack(Builder &b, Value matrix, int64_t dim, int64_t groupSize, int64_t bits);

} // namespace kina
