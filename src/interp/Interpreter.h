// The reference evaluator of core IR. It shares no code with the optimiser or the emitters.
#pragma once

#include "core/Ops.h"
#include "support/Tensor.h"

namespace kina {

/// Runs an entry point that has no derivative requests left. A failed assertion, an access outside
/// a tensor and a division that would trap are reported as errors.
FailureOr<std::vector<Tensor>> interpret(func::FuncOp entry, ArrayRef<Tensor> arguments);

} // namespace kina
