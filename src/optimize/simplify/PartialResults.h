// What lets a reduction run in parts, which a second reduction then combines.
#pragma once

#include "core/Lowered.h"

namespace kina {

/// What each part of the only result starts from; null if it cannot be taken in parts.
TypedAttr identityOf(linalg::GenericOp reduction);

/// Combines `parts` along their first dimension into `start`, as `reduction` does its elements.
Value combineParts(Builder &b, linalg::GenericOp reduction, Value parts, Value start);

} // namespace kina
