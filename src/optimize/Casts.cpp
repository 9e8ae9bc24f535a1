#include "optimize/Casts.h"

namespace kina {

static bool isElementCast(Operation *op) {
  return isa_and_nonnull<CastOpInterface>(op) && op->hasTrait<OpTrait::Elementwise>() &&
         op->getNumOperands() == 1;
}

/// Empty unless the generic does nothing but cast its one input.
static SmallVector<Operation *, 2> castsIn(linalg::GenericOp generic) {
  if (generic.getNumDpsInputs() != 1 || generic.getNumDpsInits() != 1 ||
      !generic.hasPureTensorSemantics() ||
      !llvm::all_of(generic.getIndexingMapsArray(), std::mem_fn(&AffineMap::isIdentity)) ||
      !isTensor(generic.getInputs()[0]))
    return {};
  CastChain chain = findCasts(generic.getBody()->getTerminator()->getOperand(0));
  if (chain.source != generic.getBody()->getArgument(0))
    return {};
  return chain.casts;
}

CastChain findCasts(Value value) {
  CastChain chain{value, {}};
  while (Operation *op = chain.source.getDefiningOp()) {
    SmallVector<Operation *, 2> earlier;
    if (isElementCast(op))
      earlier = {op};
    else if (auto generic = dyn_cast<linalg::GenericOp>(op))
      earlier = castsIn(generic);
    if (earlier.empty())
      break;
    chain.casts.insert(chain.casts.begin(), earlier.begin(), earlier.end());
    chain.source = op->getOperand(0);
  }
  return chain;
}

Value createCastGeneric(Builder &b, Value tensor, ArrayRef<Operation *> casts) {
  if (casts.empty())
    return tensor;
  return b.elementwise(tensor, [&](ValueRange elements) {
    Value element = elements[0];
    for (Operation *original : casts) {
      Operation *copy = b.clone(*original);
      copy->setOperand(0, element);
      element = copy->getResult(0);
      element.setType(getElementTypeOrSelf(element));
    }
    return element;
  });
}

} // namespace kina
