#include "core/Structured.h"

#include "core/Guards.h"

namespace kina {

void buildRegion(OpBuilder &b, Region &region, TypeRange types, BodyFn body) {
  OpBuilder::InsertionGuard guard(b);
  Location location = region.getLoc();
  Block *block = b.createBlock(&region, {}, types, SmallVector<Location>(types.size(), location));
  YieldOp::create(b, location, body(block->getArguments()));
}

Value gather(Builder &b, Value source, ValueRange indices, ArrayRef<int64_t> axes) {
  SmallVector<int64_t> shape(tensorTypeOf(indices[0]).getShape());
  for (auto [dim, size] : llvm::enumerate(tensorTypeOf(source).getShape()))
    if (!llvm::is_contained(axes, static_cast<int64_t>(dim)))
      shape.push_back(size);
  return GatherOp::create(b, tensorTypeOf(source).clone(shape), source, indices, axes);
}

static Value scatter(Builder &b, Value target, ValueRange indices, ArrayRef<int64_t> axes,
                     Value updates, ElementFn combine) {
  Type type = getElementTypeOrSelf(target);
  auto op = ScatterOp::create(b, target.getType(), target, indices,
                              convertElements(b, updates, type), axes);
  buildRegion(b, op.getBody(), {type, type},
              [&](ValueRange pair) { return SmallVector<Value>{combine(pair)}; });
  return op.getResult(0);
}

Value scatterAdd(Builder &b, Value target, ValueRange indices, ArrayRef<int64_t> axes,
                 Value updates) {
  return scatter(b, target, indices, axes, updates,
                 [&](ValueRange pair) { return b.add(pair[0], pair[1]); });
}

Value scatterReplace(Builder &b, Value target, ValueRange indices, ArrayRef<int64_t> axes,
                     Value updates) {
  return scatter(b, target, indices, axes, updates, [](ValueRange pair) { return pair[1]; });
}

} // namespace kina
