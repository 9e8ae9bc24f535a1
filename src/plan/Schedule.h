// Groups a function's ops into kernels and puts them in order.
#pragma once

#include "plan/Plan.h"

namespace kina {

/// The function's steps, without transfers. `rowLocals` gets the values that are only ever needed
/// one row at a time, inside their own kernel.
std::vector<Step> schedule(func::FuncOp function, const PlanOptions &options,
                           DenseSet<Value> &rowLocals);

} // namespace kina
