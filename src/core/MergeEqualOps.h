#pragma once

#include "mlir/IR/Operation.h"

namespace kina {

/// Within `root`, erases unused ops, and replaces each op without effects by an equal earlier one.
void mergeEqualOps(mlir::Operation *root);

} // namespace kina
