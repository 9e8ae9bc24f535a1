#pragma once

#include "core/Ops.h"

namespace kina {

/// Rewrites each public function to use tensors in place of memrefs. The memref arguments that it
/// writes follow its results. Arguments are taken not to overlap.
LogicalResult replaceMemrefs(ModuleOp module);

} // namespace kina
