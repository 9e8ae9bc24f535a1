#include "import/torch/TypeStorage.h"

MLIR_DEFINE_EXPLICIT_TYPE_ID(kina::torch::TensorType)
MLIR_DEFINE_EXPLICIT_TYPE_ID(kina::torch::ObjectType)

namespace kina::torch {

TensorType TensorType::get(MLIRContext *context, std::optional<ArrayRef<int64_t>> shape, Type dtype,
                           bool isValue) {
  return Base::get(context, shape.value_or(ArrayRef<int64_t>()), shape.has_value(), dtype, isValue);
}

bool TensorType::isValue() const { return std::get<3>(getImpl()->key); }
Type TensorType::dtype() const { return std::get<2>(getImpl()->key); }

std::optional<ArrayRef<int64_t>> TensorType::shape() const {
  const auto &key = getImpl()->key;
  return std::get<1>(key) ? std::optional(std::get<0>(key)) : std::nullopt;
}

RankedTensorType TensorType::builtin() const {
  if (!shape() || !isa_and_nonnull<IntegerType, FloatType, ComplexType>(dtype()))
    return {};
  return RankedTensorType::get(*shape(), dtype());
}

ObjectType ObjectType::get(MLIRContext *context, StringRef kind, ArrayRef<Type> parts) {
  return Base::get(context, kind, parts);
}

StringRef ObjectType::kind() const { return getImpl()->key.first; }
ArrayRef<Type> ObjectType::parts() const { return getImpl()->key.second; }

bool isKind(Type type, StringRef kind) {
  auto object = dyn_cast<ObjectType>(type);
  return object && object.kind() == kind;
}

constexpr int64_t kLastDtypeCode = 29;

Type dtypeFromCode(MLIRContext *context, int64_t code) {
  mlir::Builder b(context);
  switch (code) {
  case 0:
    return b.getIntegerType(8, /*isSigned=*/false);
  case 1:
  case 2:
  case 3:
  case 4:
    return b.getIntegerType(4 << code, /*isSigned=*/true);
  case 5:
    return b.getF16Type();
  case 6:
    return b.getF32Type();
  case 7:
    return b.getF64Type();
  case 9:
    return ComplexType::get(b.getF32Type());
  case 10:
    return ComplexType::get(b.getF64Type());
  case 11:
    return b.getI1Type();
  case 15:
    return b.getBF16Type();
  case 23:
    return b.getType<Float8E5M2Type>();
  case 24:
    return b.getType<Float8E4M3FNType>();
  case 27:
  case 28:
  case kLastDtypeCode:
    return b.getIntegerType(16 << (code - 27), /*isSigned=*/false);
  default:
    return {};
  }
}

std::optional<int64_t> codeOfDtype(Type dtype) {
  // The common ones come first.
  for (int64_t code : {6, 4, 11})
    if (dtypeFromCode(dtype.getContext(), code) == dtype)
      return code;
  for (int64_t code = 0; code <= kLastDtypeCode; ++code)
    if (dtypeFromCode(dtype.getContext(), code) == dtype)
      return code;
  return std::nullopt;
}

Category categoryOf(Type dtype) {
  if (isa<ComplexType>(dtype))
    return Category::Complex;
  if (isa<FloatType>(dtype))
    return Category::Float;
  return dtype.isInteger(1) ? Category::Boolean : Category::Integer;
}

static Type realPartOf(Type dtype) {
  auto complex = dyn_cast<ComplexType>(dtype);
  return complex ? complex.getElementType() : dtype;
}

Type promoteTypes(Type left, Type right) {
  if (left == right)
    return left;
  if (isa<ComplexType>(left) || isa<ComplexType>(right))
    return ComplexType::get(promoteTypes(realPartOf(left), realPartOf(right)));
  if (categoryOf(left) != categoryOf(right))
    return categoryOf(left) > categoryOf(right) ? left : right;
  if (left.getIntOrFloatBitWidth() < right.getIntOrFloatBitWidth())
    std::swap(left, right);
  unsigned width = left.getIntOrFloatBitWidth();
  bool isWider = width > right.getIntOrFloatBitWidth();
  if (isa<FloatType>(left))
    return isWider ? left : Float32Type::get(left.getContext());
  if (isWider && (!left.isUnsignedInteger() || right.isUnsignedInteger()))
    return left;
  return IntegerType::get(left.getContext(), std::min(2 * width, 64U), IntegerType::Signed);
}

} // namespace kina::torch
