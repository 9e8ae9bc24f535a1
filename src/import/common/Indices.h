// The check of a gather's or scatter's indices, for the dialects in which a bad one is an error.
#pragma once

#include "core/build/SizeTable.h"

namespace kina {

/// Checks a tensor of integers against a dimension's `length`, and gives them as `index`. With
/// `wraps`, a negative one counts from the end.
Value checkedIndices(Builder &b, SizeTable &table, Value indices, OpFoldResult length, bool wraps);

} // namespace kina
