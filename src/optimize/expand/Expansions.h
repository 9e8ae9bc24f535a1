// Each builds what replaces its op's results. Their static sizes may be less exact than the op's.
#pragma once

#include "optimize/expand/LoopBuilder.h"

namespace kina::expand {

Values expandScatter(LoopBuilder &b, ScatterOp op);
Values expandScan(LoopBuilder &b, ScanOp op);
Values expandSort(LoopBuilder &b, SortOp op);
Values expandSelectAndScatter(LoopBuilder &b, SelectAndScatterOp op);
Values expandFft(LoopBuilder &b, FftOp op);
Values expandCholesky(LoopBuilder &b, CholeskyOp op);
Values expandTriangularSolve(LoopBuilder &b, TriangularSolveOp op);
FailureOr<Values> expandLapack(LoopBuilder &b, LapackOp op);

} // namespace kina::expand
