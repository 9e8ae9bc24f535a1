// What is legal core IR. Everything after import relies on it and checks none of it again.
#pragma once

#include "core/Ops.h"

#include "mlir/Pass/Pass.h"

namespace kina {

/// A supported element type, or a ranked tensor of one.
bool isCoreType(Type type);

/// Whether the regions of `op` compute one element, from scalars.
bool hasScalarBody(Operation *op);

/// Reports an indexing map that is not a sum of constants and multiples of loops.
LogicalResult checkLinearMaps(linalg::LinalgOp op);

/// Reports the first op that core IR does not have, or has only in another form.
LogicalResult checkCoreIR(ModuleOp module);

/// `kina-check-core`, which runs `checkCoreIR`.
std::unique_ptr<Pass> createCheckCorePass();

} // namespace kina
