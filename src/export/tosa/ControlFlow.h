#pragma once

#include "support/Mlir.h"

namespace kina::to_tosa {

/// TOSA's regions may use nothing from outside. This passes in what they do use, and copies
/// constants. It comes last, because canonicalization and CSE would share the constants again.
void isolateRegions(Operation *root);

} // namespace kina::to_tosa
