// Completes what a program asks of the files that it reads.
#pragma once

#include "core/Ops.h"

namespace kina {

/// Adds the patterns of `--ignore-tensors` to the module's expectations. Each load of a GGUF file
/// then gets those, and leave to pass over what the other loads of its file take.
void completeExpectations(ModuleOp module, ArrayRef<std::string> ignoredTensors);

} // namespace kina
