// Decides which tensors are computed inside their users.
#pragma once

#include "plan/Plan.h"

namespace kina {

/// A GPU binds few buffers to one kernel. This leaves room for its temporaries and parameters.
constexpr size_t kMostGpuTensors = 24;

/// The tensors that are computed wherever they are read, and those that nothing reads. Every other
/// op result belongs to one step. A reshape is in the set exactly when its source is.
DenseSet<Value> chooseFusedValues(func::FuncOp function, const PlanOptions &options);

} // namespace kina
