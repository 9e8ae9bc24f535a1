// Work on dense constants that upstream's canonicalizer leaves undone.
#pragma once

#include "support/Mlir.h"

namespace kina::to_tosa {

/// Null for an element type of less than a byte.
DenseElementsAttr foldTranspose(DenseElementsAttr input, ArrayRef<int64_t> permutation);

/// The f32 arithmetic of a batch norm's statistics, and that of an unrolled loop's counter. Null
/// for any other op, or if an operand is null or is neither one number nor of the result's type.
DenseElementsAttr foldArithmetic(StringRef name, ArrayRef<DenseElementsAttr> operands,
                                 RankedTensorType type);

} // namespace kina::to_tosa
