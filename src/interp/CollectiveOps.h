// Collectives, which the runtime's MPI glue carries out.
#pragma once

#include "interp/Invocation.h"

namespace kina::interp {

void addCollectiveEvaluators(EvaluatorTable &table);
/// Fails if another rank is still waiting in a collective of `entry`, which has just returned.
LogicalResult finishCollectives(func::FuncOp entry);

} // namespace kina::interp
