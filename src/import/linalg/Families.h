// The lowerings of upstream's dialects. Each binds the results of its op.
#pragma once

#include "import/common/Importer.h"

namespace kina::upstream {

/// arith, math and complex, on scalars or on whole tensors.
LogicalResult lowerArithmetic(Importer &importer, Operation *op);
LogicalResult lowerAffine(Importer &importer, Operation *op);
LogicalResult lowerControlFlow(Importer &importer, Operation *op);
LogicalResult lowerTensorOp(Importer &importer, Operation *op);
/// Generic and named ops.
LogicalResult lowerStructured(Importer &importer, linalg::LinalgOp op);
/// The linalg ops that have no single loop nest.
LogicalResult lowerSoftmax(Importer &importer, linalg::SoftmaxOp op);
LogicalResult lowerPack(Importer &importer, linalg::PackOp op);
LogicalResult lowerUnpack(Importer &importer, linalg::UnPackOp op);

/// Copies an op as it is.
LogicalResult copyOp(Importer &importer, Operation *op);
/// The core value of a source value that is not a tuple.
inline Value valueOf(const Importer &importer, Value source) { return importer.lookup(source)[0]; }
Sizes sizesOf(const Importer &importer, ArrayRef<OpFoldResult> sources);
Value compare(Builder &b, arith::CmpIPredicate predicate, OpFoldResult left, OpFoldResult right);

/// Requires that the tensors which the body of `op` extracts from are not empty, unless
/// `loopSizes` say that it never runs. Clamping then keeps each index inside its tensor.
LogicalResult requireReadable(Importer &importer, Operation *op, ArrayRef<OpFoldResult> loopSizes);
/// Whether any of the sizes is 0.
Value isEmpty(Builder &b, ArrayRef<OpFoldResult> sizes);

} // namespace kina::upstream
