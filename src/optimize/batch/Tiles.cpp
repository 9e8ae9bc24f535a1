#include "optimize/batch/Tiles.h"

#include "core/Lowered.h"

namespace kina {

Sizes offsetsAlong(Builder &b, Value tensor, int64_t dim, Value first) {
  Sizes offsets(rankOf(tensor), b.getIndexAttr(0));
  offsets[dim] = getAsOpFoldResult(first);
  return offsets;
}

Value tileOf(expand::LoopBuilder &b, Value whole, int64_t dim, Value first, int64_t width) {
  Sizes sizes = b.sizes(whole);
  sizes[dim] = b.getIndexAttr(width);
  // These need no memory, unless they are sliced.
  if (whole.getDefiningOp<tensor::EmptyOp>()) {
    Value part = b.empty(sizes, getElementTypeOrSelf(whole));
    part.setType(tensorTypeOf(whole).clone(tensorTypeOf(part).getShape()));
    return part;
  }
  if (auto generic = whole.getDefiningOp<linalg::GenericOp>();
      generic && isView(generic) && generic.getNumResults() == 1 &&
      generic.getBody()->back().getOperand(0).getParentBlock() != generic.getBody())
    return b.map(sizes, {}, {}, [&](ValueRange) {
      return SmallVector<Value>(generic.getBody()->back().getOperands());
    })[0];
  return b.ownPart(whole, offsetsAlong(b, whole, dim, first), sizes);
}

} // namespace kina
