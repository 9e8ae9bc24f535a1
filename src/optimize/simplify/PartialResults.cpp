#include "optimize/simplify/PartialResults.h"

namespace kina {

TypedAttr identityOf(linalg::GenericOp reduction) {
  Operation *combiner = reduction.getNumResults() == 1 ? combinerOf(reduction, 0) : nullptr;
  Type type = getElementTypeOrSelf(reduction.getType(0));
  // The 8-bit floats may lack the infinity that a maximum starts from, and upstream takes the
  // extremes of an integer from a width that `index` does not have.
  if (!combiner || type.isFloat(8) || type.isIndex())
    return {};
  // Adding +0 would lose the sign of a sum of negative zeros.
  return isa<arith::AddFOp>(combiner) ? FloatAttr::get(type, -0.0)
                                      : arith::getNeutralElement(combiner).value_or(TypedAttr());
}

Value combineParts(Builder &b, linalg::GenericOp reduction, Value parts, Value start) {
  AffineMap all = b.getMultiDimIdentityMap(rankOf(parts));
  return b.accumulate(parts, start, {all, all.dropResult(0)}, [&](ValueRange pair) {
    Operation *combined = b.clone(*combinerOf(reduction, 0));
    combined->setOperands(pair);
    return SmallVector<Value>{combined->getResult(0)};
  })[0];
}

} // namespace kina
