// Where Torch's values meet builtin tensors, while a function holds both.
#pragma once

#include "support/Mlir.h"

namespace kina::to_tosa {

/// The builtin type of a value tensor, with signless integers. Null for any other type.
RankedTensorType builtinType(Type type);

/// Why TOSA has no tensor of this type; empty if it has.
std::string whyNotTosa(RankedTensorType type);

/// The builtin tensor that a Torch value was cast from, or null.
Value castSource(Value value);
/// That tensor, or else a cast of `value`, which is a value tensor.
Value toBuiltin(OpBuilder &b, Value value);
Value fromBuiltin(OpBuilder &b, Value tensor, Type type);

/// A `torch.constant.int`.
Value createInteger(ImplicitLocOpBuilder &b, int64_t value, Type type);

} // namespace kina::to_tosa
