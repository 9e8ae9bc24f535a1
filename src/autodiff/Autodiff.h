// Derivatives of core IR: forward and reverse mode, nested to any order.
#pragma once

#include "core/Ops.h"

#include "mlir/Pass/PassManager.h"

namespace kina {

/// Adds passes on a module that replace the ops of DerivativeOps.td by plain core IR. A module
/// with none of them is left as it is.
void addAutodiffPasses(OpPassManager &passes);

/// Makes `entry` return its results, then the gradients of their sum for the listed arguments.
/// This only places the request; the passes above answer it.
LogicalResult requestGradients(func::FuncOp entry, ArrayRef<unsigned> arguments);

/// Makes each pass available to `kina opt`.
void registerAutodiffPasses();

} // namespace kina
