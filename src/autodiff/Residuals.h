// A backward block is first built as if it could read the values of its forward block. These
// functions then make that true: each such value is stored or recomputed.
#pragma once

#include "autodiff/Tape.h"

namespace kina::autodiff {

/// `backward` counts its steps from zero; they stand for the forward loop's, last first.
void supplyLoopResiduals(Tape &tape, Loop &backward);

/// Stored values become further results of `branch`, an scf.if that this replaces.
void supplyBranchResiduals(Operation *&branch, unsigned side, Block &backward);

} // namespace kina::autodiff
