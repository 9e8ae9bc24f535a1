// Maths functions at any vector width.
#pragma once

#include "codegen/cpu/CodeBuilder.h"

namespace kina::cpu {

/// Computes the function that libm calls `name` (without a suffix) on f32 or f64 operands of one
/// width. The common f32 functions are inline and within a few ULP; the others call libm for each
/// lane.
Reg emitMathFunction(CodeBuilder &b, StringRef name, ArrayRef<Reg> operands);

} // namespace kina::cpu
