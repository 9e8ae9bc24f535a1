#include "core/Slices.h"

namespace kina {

static bool startsAtAnEnd(Value whole, ArrayRef<OpFoldResult> offsets) {
  return llvm::any_of(llvm::enumerate(tensorTypeOf(whole).getShape()), [&](auto axis) {
    return getConstantIntValue(offsets[axis.index()]) == axis.value();
  });
}

Value stridedSlice(Builder &b, Value input, ArrayRef<OpFoldResult> offsets,
                   ArrayRef<OpFoldResult> sizes, ArrayRef<OpFoldResult> strides) {
  if (llvm::any_of(sizes, isZeroInteger) || startsAtAnEnd(input, offsets))
    return b.empty(sizes, getElementTypeOrSelf(input));
  return tensor::ExtractSliceOp::create(b, input, offsets, sizes, strides);
}

Value insertStridedSlice(Builder &b, Value update, Value target, ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> strides) {
  if (llvm::is_contained(tensorTypeOf(update).getShape(), 0) || startsAtAnEnd(target, offsets))
    return target;
  return tensor::InsertSliceOp::create(b, update, target, offsets, b.sizes(update), strides);
}

} // namespace kina
