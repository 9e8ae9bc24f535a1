// Functions of f32 and f64 for every target, built from plain arithmetic. libm's take one element
// at a time. Vulkan's are missing for f64, may lose half of an f32's digits, and are undefined at
// the edges of their domains.
#pragma once

#include "codegen/kernel/Code.h"

namespace kina::kernel {

/// The arith or math op of that name, without its dialect; null if there is none.
Reg emitFloatFunction(StringRef name, ArrayRef<Reg> operands);

/// exp(x), for adding to 1. It stops falling once that sum no longer shows it, which saves a third
/// of the work, and every subnormal.
Reg expBesideOne(Reg x);

Reg isNan(Reg real);
Reg copySign(Reg size, Reg sign);
/// The upper half of an unsigned product.
Reg multiplyHigh(Reg left, Reg right);

} // namespace kina::kernel
