// What a caller needs to know of an entry point.
#pragma once

#include "kina/elements.h"
#include "support/Mlir.h"

#include <optional>
#include <string>
#include <vector>

namespace kina {

/// A tensor type as the source spelled it, signedness included.
struct TensorSpec {
  kina_element_type element = KINA_F32;
  /// KINA_DYNAMIC stands for a size that is known only at the call.
  SmallVector<int64_t, 4> sizes;

  bool operator==(const TensorSpec &) const = default;
};

struct Parameter {
  std::string name;
  TensorSpec type;
  /// Keeps its value between calls.
  bool isConstant = false;
  /// The result that may overwrite this argument.
  std::optional<unsigned> donatedTo;
};

struct Signature {
  std::string name;
  std::vector<Parameter> arguments;
  std::vector<Parameter> results;
};

/// The interface's name for an MLIR element type, if it has one. `index` counts as i64.
std::optional<kina_element_type> elementTypeOf(Type type, bool isUnsigned);

} // namespace kina
