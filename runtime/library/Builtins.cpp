// The functions that LLVM calls for what a processor has no instruction.
#include "base/SmallFloat.h"

using kina::rt::kBF16;
using kina::rt::kF16;

template <typename Float>
static Float powerByInteger(Float base, int exponent) {
  Float result = 1;
  for (int rest = exponent; rest != 0; rest /= 2, base *= base)
    if (rest % 2 != 0)
      result *= base;
  return exponent < 0 ? 1 / result : result;
}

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

// A bf16 travels in the same registers as an f16. Declaring it as one keeps the compiler from
// widening and narrowing it here, by a call of this very function.
_Float16 __truncdfbf2(double value) {
  return __builtin_bit_cast(_Float16, uint16_t(kBF16.encode(value)));
}
_Float16 __truncsfbf2(float value) { return __truncdfbf2(value); }

float __powisf2(float base, int exponent) { return powerByInteger(base, exponent); }
double __powidf2(double base, int exponent) { return powerByInteger(base, exponent); }
}
// NOLINTEND(bugprone-reserved-identifier)
