#pragma once

#include "support/Mlir.h"

namespace kina {

/// The most sizes that a `!tosa.shape` may hold: far more than any op takes.
constexpr int kLongestTosaShape = 256;

/// Refuses or respells an unverified TOSA op that would crash upstream's verifier.
LogicalResult screenTosaOp(Operation *op);

} // namespace kina
