#pragma once

#include "core/Builder.h"

namespace kina {

/// Null unless `bytes` are whole ones for each element of the static `type`, and no more.
DenseElementsAttr denseFromBytes(RankedTensorType type, ArrayRef<char> bytes);

/// The elements of a dense or resource attribute, as a dense one with signless integers. Errors are
/// reported at `user`.
FailureOr<DenseElementsAttr> readDense(Attribute elements, Operation *user);

/// The same as a constant.
FailureOr<Value> buildConstant(Builder &b, Attribute elements, Operation *user);

} // namespace kina
