// Rewrites Torch programs into primitives. docs/torch.md lists them, with the form that each takes.
#pragma once

#include "support/Mlir.h"

#include "mlir/Pass/Pass.h"

namespace kina::torch {

/// `torch-decompose-complex-ops`, on a module. It leaves value tensors of known rank and dtype, and
/// only primitives, the ops named in `legalOps`, and ops that it does not know.
std::unique_ptr<Pass> createDecomposePass(ArrayRef<std::string> legalOps = {});

} // namespace kina::torch
