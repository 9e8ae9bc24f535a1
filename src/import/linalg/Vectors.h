#pragma once

#include "core/Ops.h"

namespace kina {

/// Makes the dimensions of each vector type the trailing dimensions of a tensor.
LogicalResult replaceVectors(ModuleOp module);

} // namespace kina
