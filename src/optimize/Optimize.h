// Whole-graph rewrites, from core IR to the small form that the planner reads.
#pragma once

#include "core/Ops.h"
#include "target/CpuTarget.h"
#include "target/GpuTarget.h"

#include "mlir/Pass/PassManager.h"

namespace kina {

/// Takes core IR with no derivative requests left, whose public functions are the entries.
void addOptimizePasses(OpPassManager &passes, const CpuTarget &target);
void addOptimizePasses(OpPassManager &passes, const CpuTarget &host, const GpuTarget &device);

/// Makes each pass available to `kina opt`.
void registerOptimizePasses();

} // namespace kina
