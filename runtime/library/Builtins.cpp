// The conversions of f16 that LLVM calls where a processor has no instruction for them.
#include "base/SmallFloat.h"

using kina::rt::kF16;

// NOLINTBEGIN(bugprone-reserved-identifier): LLVM chooses the names.
extern "C" {

float __extendhfsf2(_Float16 value) {
  return float(kF16.decode(__builtin_bit_cast(uint16_t, value)));
}
double __extendhfdf2(_Float16 value) { return kF16.decode(__builtin_bit_cast(uint16_t, value)); }
_Float16 __truncdfhf2(double value) {
  return __builtin_bit_cast(_Float16, uint16_t(kF16.encode(value)));
}
_Float16 __truncsfhf2(float value) { return __truncdfhf2(value); }
}
// NOLINTEND(bugprone-reserved-identifier)
