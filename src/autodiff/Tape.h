#pragma once

#include "autodiff/Loop.h"

namespace kina::autodiff {

/// Records values of a loop's body, one for each step, in further carries of that loop.
class Tape {
public:
  explicit Tape(Loop &loop);

  Loop &loop() const { return forward; }
  /// How many steps the loop took; valid after it.
  Value stepCount() const;
  /// A counted loop's counter at a step.
  Value counterAt(Builder &b, Value step) const;
  /// Records a value of static size. Gives the carry that holds it, by step.
  unsigned stack(Value value);
  /// Records `value`, and builds the read of what it was at `step`.
  Value recall(Builder &b, Value value, Value step);

private:
  Value recallStatic(Builder &b, Value value, Value step);
  Value recallDynamic(Builder &b, Value value, Value step);
  unsigned addStorage(OpFoldResult length, ArrayRef<int64_t> itemShape, Type element);
  Builder builderAfter(Value value) const;

  Loop &forward;
  /// A counted loop knows its number of steps beforehand; a while loop counts them in a carry.
  Value knownCount;
  unsigned countCarry = 0;
  /// The number of the current step, in the forward body.
  Value currentStep;
};

} // namespace kina::autodiff
