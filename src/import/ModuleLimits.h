#pragma once

#include "support/Mlir.h"

namespace kina {

/// Reports the first op in a freshly parsed block that is nested too deeply, or has a type,
/// attribute or location past a limit. Upstream's verifiers assume that there is none. After a
/// failure, the block is fit only to be destroyed.
LogicalResult checkParsedLimits(Block &block);

} // namespace kina
