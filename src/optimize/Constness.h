// Which values are the same in every call.
#pragma once

#include "core/Ops.h"

namespace kina {

/// The values that `op` uses and does not define itself, those in its regions included.
SmallVector<Value> inputsOf(Operation *op);

/// Whether `op` may run where the program would not have run it. Indices are always guarded, but
/// dynamic sizes are only checked, and a loop might not end.
bool isSafeToRunEarly(Operation *op);

/// What follows from literals, constant arguments and calls that run once, and can be computed
/// before the first call.
class Constness {
public:
  explicit Constness(func::FuncOp function);

  bool isConstant(Value value) const { return constants.contains(value); }

  bool isConstant(Operation *op) const { return constantOps.contains(op); }

private:
  void visit(Block &block, bool isAlwaysRun);

  DenseSet<Value> constants;
  DenseSet<Operation *> constantOps;
};

} // namespace kina
