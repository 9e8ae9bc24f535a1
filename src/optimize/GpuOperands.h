// Steps that suit the operands of products and windows to a GPU's kernels.
#pragma once

#include "core/Lowered.h"

namespace kina {

void padInPlace(func::FuncOp function);
void orderOperands(func::FuncOp function);

/// Whether the planner will compute a value inside its users, whoever they are.
inline bool isFreeValue(Value value) {
  return value.getDefiningOp() && isFree(value.getDefiningOp());
}

} // namespace kina
