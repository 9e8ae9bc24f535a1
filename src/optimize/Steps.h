// The steps of the optimisation pipeline. Each is a pass, described where Optimize.cpp lists it.
#pragma once

#include "core/Lowered.h"
#include "target/CpuTarget.h"

namespace kina {

LogicalResult lowerComplex(ModuleOp module);
void applyWinograd(func::FuncOp function, const CpuTarget &target);
void propagateLayouts(func::FuncOp function);
void lowerToGenerics(func::FuncOp function);
void lowerWindows(func::FuncOp function);
void packNibbles(func::FuncOp function);
void simplify(func::FuncOp function);
void dropUnitDims(func::FuncOp function);
void lowerIrregularGenerics(func::FuncOp function);
void scalarize(func::FuncOp function);
void splitReductions(func::FuncOp function);
void hoistInvariants(func::FuncOp function);
void absorbCasts(func::FuncOp function);
void batchScanInputs(func::FuncOp function);
void fuseDequantization(func::FuncOp function, const CpuTarget &target);
void setEncodings(func::FuncOp function, const CpuTarget &target);
void setHostEncodings(func::FuncOp function, const CpuTarget &target);
void hoistConstants(func::FuncOp function);
void prepareForPlanning(func::FuncOp function);

/// Replaces each tensor.dim by the size that it stands for, leaving one for each dynamic dimension
/// of an argument or a control-flow value, so that `sizeOf` answers for every tensor.
void resolveSizes(func::FuncOp function);

/// The ops of one kind under `root`, innermost first, as a list that stays valid while rewriting.
template <typename OpT>
SmallVector<OpT> collectOps(Operation *root) {
  SmallVector<OpT> ops;
  root->walk([&](OpT op) { ops.push_back(op); });
  return ops;
}

inline void replaceOp(Operation *op, ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

/// Says that a generic's result is in the best order, which `propagateLayouts` keeps and passes on.
Value fixLayout(Value result);

/// Gives the result of a map the layout of panels along `dim`.
void setPanels(Value packed, int64_t dim, int64_t width);

/// A kina.reshape to `type`, whose dynamic dimensions take their sizes from `sizes`.
Value createReshape(Builder &b, Value source, RankedTensorType type, ArrayRef<OpFoldResult> sizes);
/// `value` as `type`, which differs at most in which sizes are static.
Value retype(Builder &b, Value value, Type type);

} // namespace kina
