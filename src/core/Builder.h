// Builds common core IR.
#pragma once

#include "core/Ops.h"

namespace kina {

/// A tensor's sizes: attributes where static, `index` values where not.
using Sizes = SmallVector<OpFoldResult, 4>;

/// Computes a generic's results from its block arguments, with the builder inside its body.
using BodyFn = function_ref<SmallVector<Value>(ValueRange)>;
using ElementFn = function_ref<Value(ValueRange)>;

inline RankedTensorType tensorTypeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}
inline int64_t rankOf(Value tensor) { return tensorTypeOf(tensor).getRank(); }
inline bool isTensor(Value value) { return isa<RankedTensorType>(value.getType()); }

/// An OpBuilder with a current location. Every method takes static and dynamic sizes alike.
class Builder : public ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Inserts before `op`, at its location.
  explicit Builder(Operation *op) : ImplicitLocOpBuilder(op->getLoc(), op) {}

  /// Creates an op, or gives the value that it folds to.
  template <typename OpT, typename... Args>
  Value make(Args &&...args) {
    return createOrFold<OpT>(std::forward<Args>(args)...);
  }

  // Scalars.

  Value index(int64_t value);
  Value index(OpFoldResult value);
  /// An integer, index, float or complex constant.
  Value scalar(Type type, double value);
  Value integer(Type type, int64_t value);
  /// Sum and product of two scalars of any one type; for i1 they are `or` and `and`.
  Value add(Value left, Value right);
  Value multiply(Value left, Value right);
  /// Clamps an `index` into [0, highest]; gives 0 if `highest` is negative.
  Value clampIndex(Value value, Value highest);
  /// Clones a block's ops here, on `arguments`, and gives what its terminator yields.
  SmallVector<Value> inlineBlock(Block &block, ValueRange arguments);

  // Sizes.

  OpFoldResult size(Value tensor, int64_t dim);
  Sizes sizes(Value tensor);
  Sizes sizes(ArrayRef<int64_t> staticSizes);
  /// Arithmetic on sizes, which folds when they are static.
  OpFoldResult addSizes(OpFoldResult left, OpFoldResult right);
  OpFoldResult subtractSizes(OpFoldResult left, OpFoldResult right);
  OpFoldResult multiplySizes(OpFoldResult left, OpFoldResult right);
  OpFoldResult product(ArrayRef<OpFoldResult> sizes);

  // Tensors.

  Value empty(ArrayRef<OpFoldResult> sizes, Type element);
  Value fill(ArrayRef<OpFoldResult> sizes, Value scalar);
  Value zeros(ArrayRef<OpFoldResult> sizes, Type element);
  /// Between a scalar and the rank-0 tensor that holds it.
  Value toTensor(Value scalar);
  Value toScalar(Value tensor);
  /// A tensor.cast, unless the types already agree.
  Value castShape(Value tensor, Type type);

  /// An all-parallel generic over `sizes`. `body` gets one element of each input, read through its
  /// map, and may create linalg.index ops; the element types are those of what it returns.
  SmallVector<Value> map(ArrayRef<OpFoldResult> sizes, ValueRange inputs, ArrayRef<AffineMap> maps,
                         BodyFn body);
  /// Inputs have the same shape, or rank 0.
  Value elementwise(ValueRange inputs, ElementFn body);
  /// `body` gets the element's indices.
  Value generate(ArrayRef<OpFoldResult> sizes, ElementFn body);
  /// A generic that accumulates into `inits`; loops that their maps leave out are reductions.
  /// `maps` are the inputs', then the inits'; so are the arguments of `body`.
  SmallVector<Value> accumulate(ValueRange inputs, ValueRange inits, ArrayRef<AffineMap> maps,
                                BodyFn body);
  /// Reduces `dims` away from like-shaped inputs, starting from the scalars `inits`. `body` gets
  /// the elements, then the accumulators.
  SmallVector<Value> reduce(ValueRange inputs, ValueRange inits, ArrayRef<int64_t> dims,
                            BodyFn body);
  Value sum(Value input, ArrayRef<int64_t> dims);

  /// Input dimension i becomes dimension `dims[i]`; a static size of 1 is stretched.
  Value broadcast(Value input, ArrayRef<OpFoldResult> sizes, ArrayRef<int64_t> dims);
  /// Result dimension i is input dimension `permutation[i]`.
  Value transpose(Value input, ArrayRef<int64_t> permutation);
  Value reverse(Value input, ArrayRef<int64_t> dims);
  Value reshape(Value input, ArrayRef<OpFoldResult> sizes);
  /// Unit strides and no change of rank. The slice must lie within the tensor.
  Value slice(Value input, ArrayRef<OpFoldResult> offsets, ArrayRef<OpFoldResult> sizes);
  Value insertSlice(Value update, Value target, ArrayRef<OpFoldResult> offsets);
  /// Puts `interior[d]` scalars between neighbours, then pads the ends; a negative amount cuts.
  Value pad(Value input, Value scalar, ArrayRef<int64_t> low, ArrayRef<int64_t> high,
            ArrayRef<int64_t> interior);

  /// The map from `loopCount` loops to the listed ones.
  AffineMap projection(unsigned loopCount, ArrayRef<int64_t> loops);
};

} // namespace kina
