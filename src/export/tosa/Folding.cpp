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

/// Far more than positions and statistics take, and few enough to keep the file small.
constexpr int64_t kMostFolded = 1 << 20;

/// `compute` of the first and last operands' elements, which broadcast to `type`.
template <typename Element, typename Compute>
static DenseElementsAttr mapElements(ArrayRef<DenseElementsAttr> operands, ShapedType type,
                                     Compute compute) {
  bool isSplat =
      llvm::all_of(operands, [](DenseElementsAttr operand) { return operand.isSplat(); });
  if (!isSplat && type.getNumElements() > kMostFolded)
    return nullptr;
  auto read = [&](DenseElementsAttr operand, int64_t position) {
    int64_t offset = 0, stride = 1;
    for (auto [size, own] :
         llvm::zip(llvm::reverse(type.getShape()), llvm::reverse(operand.getType().getShape()))) {
      offset += position % size % own * stride;
      position /= size;
      stride *= own;
    }
    return operand.getValues<Element>()[offset];
  };
  auto results =
      llvm::map_to_vector(llvm::seq<int64_t>(isSplat ? 1 : type.getNumElements()), [&](int64_t i) {
        return compute(read(operands.front(), i), read(operands.back(), i));
      });
  return DenseElementsAttr::get(type, ArrayRef(results));
}

static DenseElementsAttr foldIntegers(StringRef name, ArrayRef<DenseElementsAttr> operands,
                                      ShapedType type) {
  using Number = const APInt &;
  auto compute = llvm::StringSwitch<APInt (*)(Number, Number)>(name)
                     .Case("add", [](Number x, Number y) { return x + y; })
                     .Case("sub", [](Number x, Number y) { return x - y; })
                     .Case("mul", [](Number x, Number y) { return x * y; })
                     .Case("equal", [](Number x, Number y) { return APInt(1, x == y); })
                     .Case("greater", [](Number x, Number y) { return APInt(1, x.sgt(y)); })
                     .Case("greater_equal", [](Number x, Number y) { return APInt(1, x.sge(y)); })
                     .Case("logical_and", [](Number x, Number y) { return x & y; })
                     .Case("logical_or", [](Number x, Number y) { return x | y; })
                     .Case("logical_not", [](Number x, Number) { return ~x; })
                     .Default(nullptr);
  return compute ? mapElements<APInt>(operands, type, compute) : nullptr;
}

static DenseElementsAttr foldFloats(StringRef name, ArrayRef<DenseElementsAttr> operands,
                                    ShapedType type) {
  auto compute = llvm::StringSwitch<float (*)(float, float)>(name)
                     .Case("add", [](float x, float y) { return x + y; })
                     .Case("sub", [](float x, float y) { return x - y; })
                     .Case("mul", [](float x, float y) { return x * y; })
                     .Case("negate", [](float x, float) { return -x; })
                     .Case("reciprocal", [](float x, float) { return 1 / x; })
                     .Case("rsqrt", [](float x, float) { return float(1 / std::sqrt(double(x))); })
                     .Default(nullptr);
  return compute ? mapElements<float>(operands, type, compute) : nullptr;
}

DenseElementsAttr foldArithmetic(StringRef name, ArrayRef<DenseElementsAttr> operands,
                                 ShapedType type) {
  if (llvm::is_contained(operands, nullptr) ||
      operands.front().getElementType() != operands.back().getElementType())
    return nullptr;
  Type element = operands.front().getElementType();
  if (element.isInteger())
    return foldIntegers(name, operands, type);
  return element.isF32() ? foldFloats(name, operands, type) : nullptr;
}

DenseElementsAttr foldIntegerCast(DenseElementsAttr input, Type element) {
  if (!input || !input.getElementType().isInteger())
    return nullptr;
  bool isSigned = !input.getElementType().isInteger(1);
  ShapedType type = input.getType().clone(element);
  if (auto real = dyn_cast<FloatType>(element))
    return mapElements<APInt>(input, type, [&](const APInt &x, const APInt &) {
      APFloat result(real.getFloatSemantics());
      result.convertFromAPInt(x, isSigned, APFloat::rmNearestTiesToEven);
      return result;
    });
  unsigned width = element.getIntOrFloatBitWidth();
  return mapElements<APInt>(input, type, [&](const APInt &x, const APInt &) {
    return width == 1 ? APInt(1, !x.isZero()) : isSigned ? x.sextOrTrunc(width) : x.zext(width);
  });
}

} // namespace kina::to_tosa
