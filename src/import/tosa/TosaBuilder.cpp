#include "import/tosa/TosaBuilder.h"

#include "import/tosa/Dialect.h"

namespace kina {

static RankedTensorType withShape(Value tensor, ArrayRef<int64_t> sizes) {
  return RankedTensorType::get(sizes, getElementTypeOrSelf(tensor));
}

Value TosaBuilder::op(StringRef name, Type type, ValueRange operands,
                      ArrayRef<NamedAttribute> attributes) {
  StringAttr fullName = getStringAttr("tosa." + name);
  return OpBuilder::create(getLoc(), fullName, operands, type, attributes)->getResult(0);
}

Value TosaBuilder::constant(ElementsAttr values) {
  return op("const", values.getType(), {}, getNamedAttr("values", values));
}

Value TosaBuilder::single(TypedAttr value, int64_t rank) {
  auto type = RankedTensorType::get(SmallVector<int64_t>(rank, 1), value.getType());
  return constant(DenseElementsAttr::get(type, Attribute(value)));
}

Value TosaBuilder::zeroPoint(Type element, int64_t value) {
  if (isa<FloatType>(element))
    return single(getFloatAttr(element, value));
  APInt bits = APInt(64, value, /*isSigned=*/true).sextOrTrunc(element.getIntOrFloatBitWidth());
  return single(getIntegerAttr(element, bits));
}

Value TosaBuilder::shape(ArrayRef<int64_t> sizes) {
  auto values = llvm::map_to_vector(
      sizes, [](int64_t size) { return ShapedType::isDynamic(size) ? -1 : size; });
  return op("const_shape", tosa::shapeType::get(getContext(), values.size()), {},
            getNamedAttr("values", getIndexTensorAttr(values)));
}

Value TosaBuilder::reshape(Value input, ArrayRef<int64_t> sizes) {
  if (shapeOf(input) == sizes)
    return input;
  return op("reshape", withShape(input, sizes), {input, shape(sizes)});
}

Value TosaBuilder::withRank(Value input, int64_t rank) {
  SmallVector<int64_t> sizes(rank - shapeOf(input).size(), 1);
  llvm::append_range(sizes, shapeOf(input));
  return reshape(input, sizes);
}

Value TosaBuilder::transpose(Value input, ArrayRef<int64_t> permutation) {
  if (llvm::is_sorted(permutation))
    return input;
  auto sizes = llvm::map_to_vector(permutation, [&](int64_t dim) { return shapeOf(input)[dim]; });
  return op("transpose", withShape(input, sizes), input,
            getNamedAttr("perms", getDenseI32ArrayAttr(llvm::to_vector_of<int32_t>(permutation))));
}

Value TosaBuilder::slice(Value input, int64_t dim, int64_t start, int64_t size) {
  if (size == shapeOf(input)[dim])
    return input;
  SmallVector<int64_t> sizes(shapeOf(input)), starts(sizes.size(), 0);
  starts[dim] = start;
  sizes[dim] = size;
  return op("slice", withShape(input, sizes), {input, shape(starts), shape(sizes)});
}

Value TosaBuilder::dropUnreached(Value input, TosaWindow &window) {
  for (auto [dim, stride] : llvm::enumerate(window.stride)) {
    int64_t size = shapeOf(input)[dim + 1], &high = window.pad[2 * dim + 1];
    if (ShapedType::isDynamic(size))
      continue;
    int64_t unreached = window.roomAlong(dim, size) % stride;
    if (unreached <= 0 || unreached >= size + high)
      continue;
    input = slice(input, dim + 1, 0, size - std::max<int64_t>(unreached - high, 0));
    high = std::max<int64_t>(high - unreached, 0);
  }
  return input;
}

std::optional<SmallVector<int64_t>> constantIntegers(Value value) {
  // More than any list of sizes has. A splat could otherwise ask for any amount of memory.
  constexpr int64_t kMostIntegers = 1 << 20;
  DenseIntElementsAttr values;
  // Read by name, because folding an op that has not been verified may crash.
  if (Operation *op = value.getDefiningOp(); op && op->hasTrait<OpTrait::ConstantLike>())
    values = op->getAttrOfType<DenseIntElementsAttr>(op->hasAttr("values") ? "values" : "value");
  if (!values || values.getNumElements() > kMostIntegers ||
      !(values.getElementType().isIndex() || values.getElementType().getIntOrFloatBitWidth() <= 64))
    return std::nullopt;
  return llvm::map_to_vector(values, [](const APInt &number) { return number.getSExtValue(); });
}

} // namespace kina
