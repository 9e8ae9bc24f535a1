// Between the interpreter's arrays and tensor values, which pack 4-bit elements two to a byte.
#pragma once

#include "interp/Array.h"
#include "support/Tensor.h"

namespace kina::interp {

/// Fails, with an error, unless `tensor` has the width and the static sizes of the tensor `type`.
FailureOr<Array> toArray(Location location, const Tensor &tensor, Type type);
FailureOr<Tensor> toTensor(Location location, const Array &array, kina_element_type element);

} // namespace kina::interp
