// Rewrites the kina ops that no emitter knows into loops and generics.
#pragma once

#include "core/Ops.h"

#include "mlir/Pass/Pass.h"

namespace kina {

/// Replaces scatter, sort, scan, select_and_scatter, fft, cholesky and triangular_solve by plain
/// core IR, and lapack by a call of the runtime.
LogicalResult expandStructuredOps(ModuleOp module);

/// The same as the pass `kina-expand-structured-ops`.
std::unique_ptr<Pass> createExpandStructuredOpsPass();

} // namespace kina
