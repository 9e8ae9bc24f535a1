#include "import/stablehlo/HloOp.h"

namespace kina::hlo {

/// No size or offset is this large, and bounding them keeps sums of attributes from overflowing.
constexpr unsigned kAttributeBits = 48;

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

} // namespace kina::hlo
