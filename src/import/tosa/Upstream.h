// What Kina takes from upstream's TOSA passes.
#pragma once

#include "support/Mlir.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace kina {

/// A function that applies a copy of `op`, lowered to linalg by upstream, to arguments of these
/// types. Null where upstream has no lowering.
OwningOpRef<func::FuncOp> lowerThroughUpstream(Operation *op, TypeRange operands, Type result);

std::unique_ptr<Pass> createMakeBroadcastablePass();

/// Makes `tosa-validate` and upstream's other passes from TOSA to TOSA available to `kina opt`.
void registerUpstreamTosaPasses();

} // namespace kina
