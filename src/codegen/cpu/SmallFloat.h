// f16, bf16 and the 8-bit floats are only stored: each op computes in f32 and rounds its result.
#pragma once

#include "codegen/cpu/CodeBuilder.h"

namespace kina::cpu {

inline bool isSmallFloat(Type type) {
  return isa<FloatType>(type) && type.getIntOrFloatBitWidth() < 32;
}

/// The f32 that the bits stand for.
Reg widenFloat(CodeBuilder &b, Reg bits, Type type);

/// Rounds an f32 or f64 to the nearest value of `type`, ties to even, and gives its bits.
Reg narrowFloat(CodeBuilder &b, Reg value, Type type);

} // namespace kina::cpu
