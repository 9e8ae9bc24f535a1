#include "export/tosa/Folding.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cmath>

namespace kina::to_tosa {

DenseElementsAttr foldTranspose(DenseElementsAttr input, ArrayRef<int64_t> permutation) {
  ShapedType from = input.getType();
  SmallVector<int64_t> sizes = applyPermutation(from.getShape(), permutation);
  if (input.isSplat())
    return input.reshape(from.clone(sizes));
  size_t width = from.getElementTypeBitWidth() / 8;
  if (width == 0)
    return nullptr;
  SmallVector<int64_t> strides = applyPermutation(computeStrides(from.getShape()), permutation);
  SmallVector<int64_t> place(sizes.size(), 0);
  const char *source = input.getRawData().data();
  std::vector<char> bytes(input.getRawData().size());
  int64_t offset = 0;
  for (size_t written = 0; written < bytes.size(); written += width) {
    memcpy(&bytes[written], source + offset * width, width);
    for (int64_t dim = std::ssize(sizes) - 1; dim >= 0; --dim) {
      offset += strides[dim];
      if (++place[dim] < sizes[dim])
        break;
      offset -= strides[dim] * std::exchange(place[dim], 0);
    }
  }
  return DenseElementsAttr::getFromRawBuffer(from.clone(sizes), bytes);
}

static DenseElementsAttr foldIntegers(StringRef name, DenseElementsAttr left,
                                      DenseElementsAttr right, RankedTensorType type) {
  if (!left || !right || !left.isSplat() || !right.isSplat() ||
      left.getElementType() != right.getElementType() ||
      !llvm::is_contained({"add", "sub", "mul"}, name))
    return nullptr;
  APInt x = left.getSplatValue<APInt>(), y = right.getSplatValue<APInt>();
  return DenseElementsAttr::get(type, name == "add" ? x + y : name == "sub" ? x - y : x * y);
}

DenseElementsAttr foldArithmetic(StringRef name, ArrayRef<DenseElementsAttr> operands,
                                 RankedTensorType type) {
  if (type.getElementType().isInteger())
    return foldIntegers(name, operands.front(), operands.back(), type);
  auto compute = llvm::StringSwitch<float (*)(float, float)>(name)
                     .Case("add", [](float x, float y) { return x + y; })
                     .Case("sub", [](float x, float y) { return x - y; })
                     .Case("mul", [](float x, float y) { return x * y; })
                     .Case("negate", [](float x, float) { return -x; })
                     .Case("reciprocal", [](float x, float) { return 1 / x; })
                     .Case("rsqrt", [](float x, float) { return float(1 / std::sqrt(double(x))); })
                     .Default(nullptr);
  auto fits = [&](DenseElementsAttr operand) {
    return operand && operand.getElementType().isF32() &&
           (operand.isSplat() || operand.getType() == type);
  };
  if (!compute || !llvm::all_of(operands, fits))
    return nullptr;
  bool isSplat =
      llvm::all_of(operands, [](DenseElementsAttr operand) { return operand.isSplat(); });
  auto read = [](DenseElementsAttr operand, size_t i) {
    return operand.getValues<float>()[operand.isSplat() ? 0 : i];
  };
  std::vector<float> results(isSplat ? 1 : type.getNumElements());
  for (auto [i, result] : llvm::enumerate(results))
    result = compute(read(operands.front(), i), read(operands.back(), i));
  return DenseElementsAttr::get(type, ArrayRef(results));
}

} // namespace kina::to_tosa
