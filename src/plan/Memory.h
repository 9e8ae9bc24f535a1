// Gives every stored value a buffer.
#pragma once

#include "plan/Plan.h"

namespace kina {

/// Fills in all of `plan` but its steps, and adds their transfers.
void assignMemory(Plan &plan, func::FuncOp function, const DenseSet<Value> &rowLocals,
                  const PlanOptions &options);

} // namespace kina
