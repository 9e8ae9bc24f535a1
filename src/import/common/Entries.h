#pragma once

#include "import/common/Importer.h"

namespace kina {

/// Replaces the module's contents by one core function for each public function. Their tuples are
/// flattened, their scalars become rank-0 tensors, and they get the attributes of `core/Entry.h`.
LogicalResult importEntries(ModuleOp module, LowerFn lower);

} // namespace kina
