#pragma once

#include "autodiff/Values.h"

namespace kina::autodiff {

/// What a backward block needs of a loop's body or of a branch.
struct Needs {
  Block &forward;
  /// The values that it reads.
  SetVector<Value> read;
  /// Values that it can have for nothing.
  DenseSet<Value> free;
  /// Values that it may not recompute.
  DenseSet<Value> fixed;
};

/// The values of the forward block to store. The rest of what is read can be recomputed from them,
/// and storing and recomputing together cost the least.
DenseSet<Value> planStorage(const Needs &needs);

} // namespace kina::autodiff
