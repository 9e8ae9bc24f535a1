// The one generator of scalar ops, at any vector width, for every emitter and for the host.
#pragma once

#include "codegen/cpu/CodeBuilder.h"

namespace kina::cpu {

/// Emits an arith, math or complex op. The result is a vector if any operand is. An op that has no
/// translation gets an error and a poison result.
SmallVector<Reg, 2> emitScalarOp(CodeBuilder &b, Operation *op, ArrayRef<Reg> operands);

} // namespace kina::cpu
