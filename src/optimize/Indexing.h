// A generic's body at one point of its loops, as scalar ops outside it.
#pragma once

#include "core/Builder.h"

namespace kina {

SmallVector<Value> applyMap(Builder &b, AffineMap map, ValueRange loops);

/// Clones the body at `loops`, on `elements` (one for each operand), and gives what it yields.
SmallVector<Value> inlineBodyAt(Builder &b, linalg::GenericOp generic, ValueRange loops,
                                ValueRange elements);

} // namespace kina
