// Builds the ops of StructuredOps.td.
#pragma once

#include "core/Builder.h"

namespace kina {

/// Gives a region of a kina op its block, which takes values of these types.
void buildRegion(OpBuilder &b, Region &region, TypeRange types, BodyFn body);

/// The result has the indices' dimensions, then those of `source` that `axes` leave out.
Value gather(Builder &b, Value source, ValueRange indices, ArrayRef<int64_t> axes);

/// These convert the updates to the target's type.
Value scatterAdd(Builder &b, Value target, ValueRange indices, ArrayRef<int64_t> axes,
                 Value updates);
Value scatterReplace(Builder &b, Value target, ValueRange indices, ArrayRef<int64_t> axes,
                     Value updates);

} // namespace kina
