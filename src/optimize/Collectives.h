// The steps for programs that run on several ranks. Neither looks at the target, so ranks on
// different processors exchange the same messages.
#pragma once

#include "core/Ops.h"

namespace kina {

/// Sums small tensors that do not depend on each other as one, since a message's cost is mostly
/// its latency.
void mergeSums(func::FuncOp function);

/// Turns collectives into calls of the runtime, which runtime/mpi/Services.cpp describes.
void lowerCollectives(func::FuncOp function);

} // namespace kina
