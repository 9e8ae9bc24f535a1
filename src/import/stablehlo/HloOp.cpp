#include "import/stablehlo/HloOp.h"

namespace kina::hlo {

/// No size or offset is this large, and bounding them keeps sums of attributes from overflowing.
constexpr unsigned kAttributeBits = 48;
/// Holds the padding of a rank-8 tensor.
constexpr int64_t kScalarizedLimit = 16;

LogicalResult HloOp::yield(ValueRange results) {
  if (!malformed.empty())
    return fail("has a malformed '" + malformed + "'");
  return importer.bind(source->getResults(), results);
}

Attribute findAttribute(Operation *source, StringRef name) {
  auto properties = dyn_cast_or_null<DictionaryAttr>(source->getPropertiesAsAttribute());
  for (DictionaryAttr attributes : {properties, source->getRawDictionaryAttrs()}) {
    if (!attributes)
      continue;
    if (Attribute found = attributes.get(name))
      return found;
    for (NamedAttribute outer : attributes)
      if (auto structure = dyn_cast<DictionaryAttr>(outer.getValue()))
        if (Attribute found = structure.get(name))
          return found;
  }
  return {};
}

static bool appendInteger(const APInt &value, Type type, Dims &integers) {
  APInt wide = signOf(type) == Sign::Signed ? value : value.zext(value.getBitWidth() + 1);
  if (!wide.isSignedIntN(kAttributeBits))
    return false;
  integers.push_back(wide.getSExtValue());
  return true;
}

static bool appendIntegers(Attribute attribute, Dims &integers) {
  constexpr int64_t kLengthLimit = 1 << 16;
  if (auto integer = dyn_cast<IntegerAttr>(attribute))
    return appendInteger(integer.getValue(), integer.getType(), integers);
  if (auto array = dyn_cast<DenseI64ArrayAttr>(attribute)) {
    llvm::append_range(integers, array.asArrayRef());
    return llvm::all_of(array.asArrayRef(), llvm::isInt<kAttributeBits>);
  }
  if (auto array = dyn_cast<DenseI32ArrayAttr>(attribute)) {
    llvm::append_range(integers, array.asArrayRef());
    return true;
  }
  if (auto array = dyn_cast<DenseBoolArrayAttr>(attribute)) {
    llvm::append_range(integers, array.asArrayRef());
    return true;
  }
  if (auto dense = dyn_cast<DenseIntElementsAttr>(attribute))
    return dense.size() <= kLengthLimit && llvm::all_of(dense, [&](const APInt &value) {
             return appendInteger(value, dense.getElementType(), integers);
           });
  auto list = dyn_cast<ArrayAttr>(attribute);
  return list && llvm::all_of(list, [&](Attribute item) { return appendIntegers(item, integers); });
}

Dims HloOp::integers(StringRef name, size_t count, int64_t fallback) {
  Dims result;
  if (Attribute found = attribute(name); found && !appendIntegers(found, result)) {
    malformed = name;
    result.clear();
  }
  return result.empty() ? Dims(count, fallback) : result;
}

int64_t HloOp::integer(StringRef name, int64_t fallback) {
  Dims values = integers(name, 1, fallback);
  if (values.size() != 1)
    malformed = name;
  return values[0];
}

StringRef HloOp::word(StringRef name) {
  Attribute found = attribute(name);
  if (auto text = dyn_cast_or_null<StringAttr>(found))
    return text;
  if (found)
    malformed = name;
  return "";
}

FailureOr<Sizes> HloOp::sizesFrom(unsigned operand, int64_t count) {
  RankedTensorType type = tensorTypeOf(operands[operand]);
  if (!type.getElementType().isIntOrIndex() || !type.hasStaticShape() ||
      type.getNumElements() != count)
    return fail("needs " + Twine(count) + " integers in operand " + Twine(operand));
  Sizes sizes;
  for (Value element : elementsOf(b, operands[operand])) {
    sizes.push_back(table.toSize(element, sign(operand)));
    if (isa<Attribute>(sizes.back()) &&
        !llvm::isInt<kAttributeBits>(*getConstantIntValue(sizes.back())))
      return fail("has a number in operand " + Twine(operand) + " that is too large");
  }
  return sizes;
}

FailureOr<Sizes> HloOp::resultSizesFrom(unsigned operand, unsigned result) {
  RankedTensorType type = resultType(result);
  FailureOr<Sizes> sizes = sizesFrom(operand, type.getRank());
  KINA_TRY(sizes);
  for (auto [size, declared] : llvm::zip_equal(*sizes, type.getShape())) {
    if (ShapedType::isDynamic(declared))
      continue;
    KINA_TRY(table.requireEqual(size, b.getIndexAttr(declared),
                                "the result must have its declared shape"));
    size = b.getIndexAttr(declared);
  }
  KINA_TRY(table.requireValid(*sizes));
  return sizes;
}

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
