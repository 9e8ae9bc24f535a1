#pragma once

#include "autodiff/Activity.h"

namespace kina::autodiff {

/// Rewrites each active reduction, scan, scatter and window reduction whose combiner has no rule as
/// a loop of ops that have one. Gives whether there was any.
bool expandIntoLoops(Operation *root, const Activity &activity);

} // namespace kina::autodiff
