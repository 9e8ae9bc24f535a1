// Every target inlines every call, so a program's size and depth are those after inlining.
#pragma once

#include "core/Ops.h"

namespace kina {

/// Reports, without inlining anything, if `roots` would then be too large or nest too deeply.
/// Recursion and missing bodies are left for the inliner to report.
LogicalResult checkInlinedSize(ModuleOp module, ArrayRef<Block *> roots);

/// The blocks of the public functions.
SmallVector<Block *> entryBlocksOf(ModuleOp module);

using CallFilter = function_ref<bool(func::CallOp)>;

/// Replaces every call under `roots`, or those that are `wanted`, by its callee's body. Fails, with
/// an error, on recursion and where `checkInlinedSize` does.
LogicalResult inlineCalls(ModuleOp module, ArrayRef<Block *> roots, CallFilter wanted = nullptr);

} // namespace kina
