#pragma once

#include "support/Mlir.h"

namespace kina {

/// Adds upstream's TOSA dialect, and the one that holds old spellings (see `OldSpelling.h`).
void registerTosaDialects(DialectRegistry &registry);

/// Rebuilds each old TOSA op as today's, and gives the operands of an element-wise op one rank.
/// It takes IR that has not been verified, and leaves it safe to verify.
LogicalResult upgradeTosa(Operation *root);

} // namespace kina
