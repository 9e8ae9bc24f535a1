#pragma once

#include "support/Mlir.h"

namespace kina {

/// Checks what MLIR's verifier skips for the ops that it does not know, as StableHLO's and Torch's
/// are: each of their regions has at most one block, a value is defined above its uses, and only a
/// return ends a function.
LogicalResult checkStructure(Operation *root);

} // namespace kina
