// Quotients n / (1 + exp(t)). Step by step, their slope is 0 * inf once exp overflows, so they are
// differentiated as a whole.
#pragma once

#include "core/Ops.h"

namespace kina::autodiff {

/// The scalar `t`, if `op` is such a quotient within one block; otherwise null.
Value logisticExponentOf(Operation *op);

/// Brings each such quotient that is spread over element-wise ops into one body.
void gatherLogistics(Operation *root);

} // namespace kina::autodiff
