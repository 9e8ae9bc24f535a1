#pragma once

#include "import/stablehlo/HloOp.h"

namespace kina::hlo {

/// The type in which products of the first two operands are formed and summed.
Type productType(const HloOp &op);

} // namespace kina::hlo
