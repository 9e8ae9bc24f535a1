// Questions that `optimize` and `plan` ask of lowered IR, where all computing is linalg.generic.
#pragma once

#include "core/Builder.h"

namespace kina {

/// On an entry: the function whose results are the entry's trailing arguments.
constexpr llvm::StringLiteral kInitializerAttr = "kina.initializer";

/// Bytes that an element takes in memory. Types narrower than a byte take a whole one.
int64_t elementBytes(Type element);
PanelsAttr panelsOf(Value tensor);
/// Bytes of a statically shaped tensor, with the padding of its panels.
int64_t staticBytes(RankedTensorType type);

/// Finds a size without creating ops. Where nothing in the IR spells it out, a tensor.dim on the
/// argument or control-flow result must exist (`resolveSizes` sees to that), or the result is null.
OpFoldResult sizeOf(Value tensor, int64_t dim);
Sizes sizesOf(Value tensor);
Sizes loopSizesOf(linalg::GenericOp generic);
/// The product of `sizes`, counting each dynamic one as `guess`.
int64_t estimateProduct(ArrayRef<OpFoldResult> sizes, int64_t guess = 256);

/// The loop behind each dimension of a result.
SmallVector<int64_t> resultLoops(linalg::GenericOp generic, unsigned result = 0);
/// The loops that no result has.
SmallVector<int64_t> reductionLoops(linalg::GenericOp generic);
inline bool isReduction(linalg::GenericOp generic) { return !reductionLoops(generic).empty(); }

/// Only moves elements: a slice, reshape, broadcast, transpose or fill.
bool isView(Operation *op);
/// Costs next to nothing to repeat in each user: a view, a cast or index arithmetic.
bool isFree(Operation *op);

/// For each source dimension, the result dimensions that it is split into; nothing if the reshape
/// also merges dimensions.
std::optional<SmallVector<ReassociationIndices>> expansionOf(ReshapeOp reshape);

/// The loop along which `operand` is read from consecutive addresses, looking through the ops for
/// which `isFused` holds.
std::optional<int64_t> contiguousLoop(linalg::GenericOp generic, OpOperand *operand,
                                      function_ref<bool(Value)> isFused);
std::optional<int64_t> contiguousDim(Value tensor, function_ref<bool(Value)> isFused);
/// The input with the most elements among those that the body reads.
OpOperand *largestInput(linalg::GenericOp generic);

/// The op that folds an element into a result's accumulator, if its order does not matter.
Operation *combinerOf(linalg::GenericOp generic, unsigned result);

} // namespace kina
