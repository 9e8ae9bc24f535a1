#pragma once

#include "import/common/Importer.h"

namespace kina {

bool isTosaOp(Operation *op);

/// Lowers a TOSA op that upstream has verified, after `replaceTosaTypes`.
LogicalResult lowerTosaOp(Importer &importer, Operation *op);

} // namespace kina
