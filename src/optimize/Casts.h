// Finds the casts that lead to a value, and writes them again on another tensor.
#pragma once

#include "core/Builder.h"

namespace kina {

/// A value, and the arith ops that change its element type, in the order that they apply.
struct CastChain {
  Value source;
  SmallVector<Operation *, 2> casts;
};

/// Looks through arith casts, of scalars or of whole tensors, and through generics that only cast.
CastChain findCasts(Value value);

/// Applies `casts` to each element, in one element-wise linalg.generic.
Value createCastGeneric(Builder &b, Value tensor, ArrayRef<Operation *> casts);

} // namespace kina
