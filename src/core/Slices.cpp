#include "core/Slices.h"

namespace kina {

static bool startsAtAnEnd(Value whole, ArrayRef<OpFoldResult> offsets) {
  return llvm::any_of(llvm::enumerate(tensorTypeOf(whole).getShape()), [&](auto axis) {
    return getConstantIntValue(offsets[axis.index()]) == axis.value();
  });
}

/// Ends the run if the static parts of a slice already leave `whole`, and says whether they do.
static bool failIfOutside(Builder &b, Value whole, ArrayRef<OpFoldResult> offsets,
                          ArrayRef<OpFoldResult> sizes, ArrayRef<OpFoldResult> strides) {
  auto known = [](ArrayRef<OpFoldResult> list) { return decomposeMixedValues(list).first; };
  if (verifyInBoundsSlice(tensorTypeOf(whole).getShape(), known(offsets), known(sizes),
                          known(strides))
          .isValid)
    return false;
  AssertOp::create(b, b.integer(b.getI1Type(), 0), "a slice lies outside its tensor", ValueRange());
  return true;
}

Value stridedSlice(Builder &b, Value input, ArrayRef<OpFoldResult> offsets,
                   ArrayRef<OpFoldResult> sizes, ArrayRef<OpFoldResult> strides) {
  if (llvm::any_of(sizes, isZeroInteger) || startsAtAnEnd(input, offsets) ||
      failIfOutside(b, input, offsets, sizes, strides))
    return b.empty(sizes, getElementTypeOrSelf(input));
  return tensor::ExtractSliceOp::create(b, input, offsets, sizes, strides);
}

Value insertStridedSlice(Builder &b, Value update, Value target, ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> strides) {
  if (llvm::is_contained(tensorTypeOf(update).getShape(), 0) || startsAtAnEnd(target, offsets))
    return target;
  Sizes sizes = b.sizes(update);
  if (failIfOutside(b, target, offsets, sizes, strides))
    return target;
  return tensor::InsertSliceOp::create(b, update, target, offsets, sizes, strides);
}

} // namespace kina
