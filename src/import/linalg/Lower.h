#pragma once

#include "import/common/Importer.h"

namespace kina {

/// Brings one op of MLIR's own dialects, or of Kina's, into core IR: guards what is undefined for
/// some operands, and rewrites what core IR lacks. Anything else is copied, for the legality check.
LogicalResult lowerUpstreamOp(Importer &importer, Operation *op);

} // namespace kina
