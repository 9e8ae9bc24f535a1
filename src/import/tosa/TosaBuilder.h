// Builds today's TOSA: for the upgrade of old spellings, and for export.
#pragma once

#include "support/Mlir.h"

namespace kina {

/// The window of a convolution or a pool. `pad` has the low, then the high amount of each
/// dimension.
struct TosaWindow {
  SmallVector<int64_t> kernel, stride, dilation, pad;

  /// From a window's first element to its last, both included.
  int64_t reachAlong(size_t dim) const { return (kernel[dim] - 1) * dilation[dim] + 1; }
  /// How far the window can move along an input of this size.
  int64_t roomAlong(size_t dim, int64_t size) const {
    return pad[2 * dim] + size + pad[2 * dim + 1] - reachAlong(dim);
  }
  int64_t countAlong(size_t dim, int64_t size) const {
    return roomAlong(dim, size) / stride[dim] + 1;
  }
};

/// Its methods take ranked tensors. A dynamic size is `ShapedType::kDynamic`, as in a type.
class TosaBuilder : public ImplicitLocOpBuilder {
public:
  /// Inserts before `op`, at its location.
  explicit TosaBuilder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  /// An op with one result. `name` has no `tosa.` in front.
  Value op(StringRef name, Type type, ValueRange operands,
           ArrayRef<NamedAttribute> attributes = {});

  Value constant(ElementsAttr values);
  /// A constant with `rank` dimensions of size 1.
  Value single(TypedAttr value, int64_t rank = 1);
  Value zeroPoint(Type element, int64_t value = 0);
  /// A `!tosa.shape` constant.
  Value shape(ArrayRef<int64_t> sizes);

  /// At most one size is dynamic.
  Value reshape(Value input, ArrayRef<int64_t> sizes);
  /// Puts dimensions of size 1 in front.
  Value withRank(Value input, int64_t rank);
  Value transpose(Value input, ArrayRef<int64_t> permutation);
  Value slice(Value input, int64_t dim, int64_t start, int64_t size);

  /// TOSA wants the last window to end where the padded input does. This cuts what no window
  /// reaches from the padding, then from `input`, whose spatial dimensions follow the first.
  Value dropUnreached(Value input, TosaWindow &window);
};

inline ArrayRef<int64_t> shapeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getShape();
}

/// The integers of a constant tensor, unless `value` is something else.
std::optional<SmallVector<int64_t>> constantIntegers(Value value);

} // namespace kina
