// Shapes and indices, computed element by element on scalars.
#include "import/stablehlo/HloOp.h"

namespace kina::hlo {

/// Holds the padding of a rank-8 tensor.
constexpr int64_t kScalarizedLimit = 16;

bool isSmallInteger(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  return tensor.getElementType().isIntOrIndex() && tensor.hasStaticShape() &&
         tensor.getNumElements() > 0 && tensor.getNumElements() <= kScalarizedLimit;
}

bool isScalarized(Value tensor) {
  return isSmallInteger(tensor.getType()) &&
         (tensorTypeOf(tensor).getNumElements() == 1 ||
          isa_and_nonnull<tensor::FromElementsOp, arith::ConstantOp>(tensor.getDefiningOp()));
}

Values elementsOf(Builder &b, Value tensor) {
  if (auto listed = tensor.getDefiningOp<tensor::FromElementsOp>())
    return listed.getElements();
  RankedTensorType type = tensorTypeOf(tensor);
  Values elements;
  for (int64_t i = 0; i < type.getNumElements(); ++i) {
    Values indices(type.getRank());
    for (int64_t dim = type.getRank(), rest = i; dim-- > 0; rest /= type.getDimSize(dim))
      indices[dim] = b.index(rest % type.getDimSize(dim));
    elements.push_back(b.make<tensor::ExtractOp>(tensor, indices));
  }
  return elements;
}

Value fromElements(Builder &b, ArrayRef<int64_t> shape, ValueRange elements) {
  return b.make<tensor::FromElementsOp>(RankedTensorType::get(shape, elements[0].getType()),
                                        elements);
}

Value mapElements(HloOp &op, ValueRange inputs, Type element, ElementFn body) {
  Builder &b = op.b;
  Value widest = *llvm::max_element(inputs, [](Value l, Value r) { return rankOf(l) < rankOf(r); });
  if (op.importer.isInScalarBody && rankOf(widest) == 0)
    return b.toTensor(body(llvm::map_to_vector(inputs, [&](Value v) { return b.toScalar(v); })));
  if (!element.isIntOrIndex() || !llvm::all_of(inputs, isScalarized))
    return b.elementwise(inputs, body);
  auto lists = llvm::map_to_vector(inputs, [&](Value input) { return elementsOf(b, input); });
  Values results;
  for (int64_t i = 0; i < tensorTypeOf(widest).getNumElements(); ++i)
    results.push_back(body(
        llvm::map_to_vector(lists, [&](const Values &list) { return list[i % list.size()]; })));
  return fromElements(b, tensorTypeOf(widest).getShape(), results);
}

} // namespace kina::hlo
