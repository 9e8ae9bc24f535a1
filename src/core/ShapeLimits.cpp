#include "core/ShapeLimits.h"

#include "support/Limits.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace kina {

std::string excessOf(ArrayRef<int64_t> shape) {
  if (shape.size() > limits::kHighestRank)
    return llvm::formatv("uses a tensor of rank {0}, but the highest is {1}", shape.size(),
                         limits::kHighestRank);
  if (!limits::hasTooManyElements(shape))
    return {};
  auto spell = [](int64_t size) {
    return ShapedType::isDynamic(size) ? "?" : std::to_string(size);
  };
  return llvm::formatv("uses the shape {0}, which has too many elements: over 2^{1}",
                       llvm::join(llvm::map_range(shape, spell), "x"),
                       llvm::Log2_64(limits::kMostElements));
}

LogicalResult checkShapeLimits(Type type, Operation *user) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  std::string excess = tensor ? excessOf(tensor.getShape()) : "";
  return excess.empty() ? success() : user->emitOpError(excess);
}

} // namespace kina
