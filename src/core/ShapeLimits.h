#pragma once

#include "support/Mlir.h"

namespace kina {

/// Why no op may use a tensor of this shape, to follow the op's name; empty if one may.
std::string excessOf(ArrayRef<int64_t> shape);

/// Reports that of a tensor type, at `user`.
LogicalResult checkShapeLimits(Type type, Operation *user);

} // namespace kina
