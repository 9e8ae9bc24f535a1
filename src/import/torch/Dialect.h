// The `torch` and `torch_c` dialects. Their ops are not registered: each is known by its name.
#pragma once

#include "import/torch/Types.h"

namespace kina::torch {

void registerDialects(DialectRegistry &registry);

/// Whether the op belongs to `torch` or `torch_c`.
bool isTorchOp(Operation *op);
/// `aten.exp` for `torch.aten.exp`, also where it is spelled as a `torch.operator`. Ops of any
/// other dialect, `torch_c` included, keep their whole name.
StringRef nameOf(Operation *op);
/// Whether there is an op, and it makes a list or a tuple.
bool isAggregate(Operation *op);
/// The op that defines `value`, if it has this name.
Operation *definedBy(Value value, StringRef name);
/// Makes the op that `nameOf` calls `name`.
Operation *createOp(OpBuilder &b, Location location, StringRef name, ValueRange operands,
                    TypeRange results, ArrayRef<NamedAttribute> attributes = {},
                    unsigned regionCount = 0);

// Each of these gives nothing unless the value is a constant of that kind.

bool isNone(Value value);
std::optional<int64_t> constantInt(Value value);
std::optional<bool> constantBool(Value value);
/// An integer, float or boolean.
std::optional<double> constantNumber(Value value);
std::optional<StringRef> constantString(Value value);
/// The value of a `vtensor.literal`: dense or a resource, with signed integers.
ElementsAttr constantTensor(Value value);
/// The operands of a `prim.ListConstruct`.
std::optional<ValueRange> listItems(Value value);
std::optional<SmallVector<int64_t>> constantInts(Value list);

/// Erases the Torch ops whose results are unused and that have no effect. MLIR's own passes keep
/// every unregistered op.
void eraseDeadOps(Operation *root);

} // namespace kina::torch
