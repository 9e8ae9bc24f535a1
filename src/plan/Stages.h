// Makes the stage that computes one value, and finds what it needs.
#pragma once

#include "plan/Access.h"

namespace kina {

/// All that an expression needs from other steps, once fused values are looked through.
struct Needs {
  /// Of values that some step computes; never of reshapes.
  SmallVector<Read> reads;
  /// Scalars and dynamic sizes.
  SmallVector<Value> scalars;
  /// Estimated scalar ops.
  int64_t cost = 0;
};

class StageBuilder {
public:
  StageBuilder(const DenseSet<Value> &fused, const PlanOptions &options)
      : fused(fused), options(options) {}

  /// A stage with `value` as its one member, or with all the results of its reduction.
  Stage makeStage(Value value) const;
  Needs needsOf(Value value, const Access &access);
  Needs needsOf(tensor::ExtractOp extract);

private:
  void chooseMapOrder(Stage &stage, Value value) const;
  void chooseReductionOrder(Stage &stage) const;
  void follow(SmallVector<Read> pending, Needs &needs);
  bool isFused(Value value) const { return fused.contains(value); }

  const DenseSet<Value> &fused;
  const PlanOptions &options;
  AccessTracker tracker;
};

} // namespace kina
