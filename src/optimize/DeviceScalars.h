// Spares the host from waiting for scalars that only kernels use.
#pragma once

#include "core/Builder.h"

namespace kina {

/// The function's while loops have been rotated, and it has no barriers.
void keepScalarsOnDevice(func::FuncOp function);

/// Like `scalarize`, but takes only rank-0 tensors, and the tiny ones of integers that the host
/// reads element by element.
void scalarizeForDevice(func::FuncOp function);

} // namespace kina
