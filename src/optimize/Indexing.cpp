#include "optimize/Indexing.h"

#include "mlir/Dialect/Affine/Utils.h"

namespace kina {

SmallVector<Value> applyMap(Builder &b, AffineMap map, ValueRange loops) {
  auto constants = llvm::map_to_vector(loops, [](Value loop) { return getConstantIntValue(loop); });
  if (llvm::is_contained(constants, std::nullopt))
    return *affine::expandAffineMap(b, b.getLoc(), map, loops);
  auto point = llvm::map_to_vector(constants, [](auto constant) { return *constant; });
  return llvm::map_to_vector(map.compose(point), [&](int64_t index) { return b.index(index); });
}

SmallVector<Value> inlineBodyAt(Builder &b, linalg::GenericOp generic, ValueRange loops,
                                ValueRange elements) {
  IRMapping mapping;
  Block *body = generic.getBody();
  mapping.map(body->getArguments(), elements);
  for (Operation &op : body->without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      mapping.map(index.getResult(), loops[index.getDim()]);
    else
      b.clone(op, mapping);
  }
  return llvm::map_to_vector(body->getTerminator()->getOperands(),
                             [&](Value value) { return mapping.lookupOrDefault(value); });
}

} // namespace kina
