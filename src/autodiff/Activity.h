#pragma once

#include "autodiff/Loop.h"

namespace kina::autodiff {

/// The values under a request that have a derivative worth building: they depend on a primal, and
/// an output depends on them. Ask only about values that existed when it was computed.
class Activity {
public:
  Activity(DifferentiateOp request, ValueRange primals);

  /// Whether it depends on a primal, whatever depends on it.
  bool isVaried(Value value) const { return varied.contains(value); }
  bool isActive(Value value) const { return active.contains(value); }
  bool isActive(Operation *op) const {
    return llvm::any_of(op->getResults(), [&](Value result) { return isActive(result); });
  }
  SmallVector<unsigned> carriesOf(Loop loop) const;
  SmallVector<Value> capturesOf(Operation *op) const;
  void setActive(Value value, bool isActive);

private:
  SetVector<Value> varied;
  DenseSet<Value> active;
};

} // namespace kina::autodiff
