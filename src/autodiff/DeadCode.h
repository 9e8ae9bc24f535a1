// Clean-up that stays within core IR, which upstream's canonicaliser does not.
#pragma once

#include "core/Ops.h"

namespace kina::autodiff {

/// Removes the ops, carries and branch results on which no result or effect depends.
void removeDeadCode(func::FuncOp function);

} // namespace kina::autodiff
