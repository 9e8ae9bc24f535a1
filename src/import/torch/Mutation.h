// Replaces the ops that change a tensor in place by ops on values.
#pragma once

#include "core/Ops.h"

namespace kina::torch {

/// Later uses of a changed tensor, and of every view that shares its memory, see the new contents.
/// The caller's arguments do not change. Fails where the sharing is not known.
LogicalResult removeMutation(func::FuncOp function);

} // namespace kina::torch
