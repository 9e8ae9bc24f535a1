// Completes what a program asks of the files that it reads.
#pragma once

#include "core/Ops.h"

namespace kina {

/// Lets the parameters, and the file of each load, hold more than is taken from them: the tensors
/// that match `ignoredTensors`, and those that the source names elsewhere, even in an entry
/// that is not compiled. Each load of a GGUF file also gets the module's own expectations.
void completeExpectations(ModuleOp module, ArrayRef<std::string> ignoredTensors);

/// Lets the parameters of the module's entries hold the arguments of `others` too.
void expectArgumentsOf(ModuleOp module, ArrayRef<func::FuncOp> others);

} // namespace kina
