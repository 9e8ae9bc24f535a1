// Work on dense constants that upstream's canonicalizer leaves undone.
#pragma once

#include "support/Mlir.h"

namespace kina::to_tosa {

/// Null for an element type of less than a byte.
DenseElementsAttr foldTranspose(DenseElementsAttr input, ArrayRef<int64_t> permutation);

// These cover a batch norm's statistics, an unrolled loop's counter, and the positions and masks
// that would otherwise make a model need int64. They give null for the rest, and for a null
// operand.

DenseElementsAttr foldArithmetic(StringRef name, ArrayRef<DenseElementsAttr> operands,
                                 ShapedType type);
DenseElementsAttr foldIntegerCast(DenseElementsAttr input, Type element);

} // namespace kina::to_tosa
