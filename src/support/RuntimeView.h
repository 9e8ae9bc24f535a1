// Passes tensors to the readers and writers that the compiler shares with the runtime.
#pragma once

#include "formats/TensorView.h"
#include "support/Tensor.h"

namespace kina {

inline rt::TensorView viewOf(const TensorSpec &type, const char *data = nullptr) {
  return {type.element, int64_t(type.sizes.size()), type.sizes.data(), data};
}

inline rt::TensorView viewOf(const Tensor &tensor) { return viewOf(tensor.type(), tensor.data()); }

inline SmallVector<rt::TensorView> viewsOf(ArrayRef<Tensor> tensors) {
  return llvm::map_to_vector(tensors, [](const Tensor &tensor) { return viewOf(tensor); });
}

inline SmallVector<const char *> cStringsOf(ArrayRef<std::string> strings) {
  return llvm::map_to_vector(strings, [](const std::string &string) { return string.c_str(); });
}

} // namespace kina
