#include "autodiff/Scatter.h"

#include "autodiff/Combiner.h"

namespace kina::autodiff {

Value gather(Builder &b, Value source, ValueRange indices, ArrayRef<int64_t> axes) {
  SmallVector<int64_t> shape(tensorTypeOf(indices[0]).getShape());
  for (auto [dim, size] : llvm::enumerate(tensorTypeOf(source).getShape()))
    if (!llvm::is_contained(axes, static_cast<int64_t>(dim)))
      shape.push_back(size);
  return GatherOp::create(b, tensorTypeOf(source).clone(shape), source, indices, axes);
}

static Value scatter(Builder &b, Value target, ValueRange indices, ArrayRef<int64_t> axes,
                     Value updates, ElementFn combine) {
  Type type = elementOf(target);
  auto op =
      ScatterOp::create(b, target.getType(), target, indices, convert(b, updates, type), axes);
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

static Sizes offsetsOf(Builder &b, Value tensor, ValueRange leading) {
  Sizes offsets(leading.begin(), leading.end());
  offsets.resize(rankOf(tensor), b.getIndexAttr(0));
  return offsets;
}

Value readLeading(Builder &b, Value tensor, ValueRange leading) {
  if (std::ssize(leading) == rankOf(tensor))
    return b.toTensor(tensor::ExtractOp::create(b, tensor, leading));
  Sizes sizes = b.sizes(tensor);
  std::fill_n(sizes.begin(), leading.size(), b.getIndexAttr(1));
  Value part = b.slice(tensor, offsetsOf(b, tensor, leading), sizes);
  return b.reshape(part, ArrayRef(sizes).drop_front(leading.size()));
}

Value writeLeading(Builder &b, Value part, Value tensor, ValueRange leading) {
  if (rankOf(part) == 0)
    return tensor::InsertOp::create(b, b.toScalar(part), tensor, leading);
  Sizes sizes(leading.size(), b.getIndexAttr(1));
  llvm::append_range(sizes, b.sizes(part));
  return b.insertSlice(b.reshape(part, sizes), tensor, offsetsOf(b, tensor, leading));
}

} // namespace kina::autodiff
