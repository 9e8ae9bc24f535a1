// Finds contractions whose sums are thrown away under a mask, as attention's are.
#pragma once

#include "plan/Plan.h"

namespace kina {

/// The mask of a contraction stage that stores one select, if its condition and one of its sides
/// are independent of the sums.
std::optional<Mask> findMask(const Stage &stage, const DenseSet<Value> &fused);

} // namespace kina
