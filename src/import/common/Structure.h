#pragma once

#include "support/Mlir.h"

namespace kina {

/// Checks what MLIR's verifier skips for the ops that it does not know, as StableHLO's and Torch's
/// are: each of their regions has at most one block, and a value is defined above its uses.
LogicalResult checkStructure(Operation *root);

} // namespace kina
