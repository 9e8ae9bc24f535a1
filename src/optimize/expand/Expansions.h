// Each builds what replaces its op's results. Their static sizes may be less exact than the op's.
// `cpu` is null where the program is for a GPU.
#pragma once

#include "optimize/expand/LoopBuilder.h"
#include "target/CpuTarget.h"

namespace kina::expand {

Values expandScatter(LoopBuilder &b, ScatterOp op, const CpuTarget *cpu);
Values expandScan(LoopBuilder &b, ScanOp op);
Values expandSort(LoopBuilder &b, SortOp op, const CpuTarget *cpu);
Values expandSelectAndScatter(LoopBuilder &b, SelectAndScatterOp op);
Values expandFft(LoopBuilder &b, FftOp op, const CpuTarget *cpu);
Values expandCholesky(LoopBuilder &b, CholeskyOp op, const CpuTarget *cpu);
Values expandTriangularSolve(LoopBuilder &b, TriangularSolveOp op, const CpuTarget *cpu);
FailureOr<Values> expandLapack(LoopBuilder &b, LapackOp op);

/// Whether the scatter that takes this one's result will expand both, on a CPU.
bool joinsNextScatter(LoopBuilder &b, ScatterOp op);

// Faster forms, which give nothing for an op that they do not fit.

std::optional<Values> sortByKey(LoopBuilder &b, SortOp op);
std::optional<Values> expandRealFft(LoopBuilder &b, FftOp op, const CpuTarget &cpu);
std::optional<Values> inlineLapack(LoopBuilder &b, LapackOp op);

} // namespace kina::expand
