#pragma once

#include "core/Ops.h"

namespace kina {

/// Replaces every call under `root` by its callee's body. Fails, with an error, on recursion.
LogicalResult inlineCalls(Operation *root);

} // namespace kina
