#pragma once

#include "import/common/Importer.h"

namespace kina {

/// Checks one StableHLO, CHLO or Shardy op against the specification, and emits its core IR.
LogicalResult lowerHloOp(Importer &importer, Operation *op);

} // namespace kina
