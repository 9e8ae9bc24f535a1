#pragma once

#include "support/Mlir.h"

namespace kina {

/// Reports a `kina` op whose ranks, sizes, attributes or bodies break its description. An input may
/// hold such ops, and their syntax says little. Any other op passes.
LogicalResult checkKinaOp(Operation *op);

} // namespace kina
