// The floating-point mode that compiled code is written for. It is set through the registers,
// because <fenv.h> takes longer than a small call and would make every library need libm.
#pragma once

#include <stdint.h>

namespace kina::rt {

/// While it lives, this thread rounds to nearest, keeps subnormals and does not trap. The host may
/// have chosen otherwise, even unawares: loading code built with -ffast-math can be enough.
class StandardFloatMode {
public:
  StandardFloatMode() {
    if (mustRestore())
      enter();
  }
  StandardFloatMode(const StandardFloatMode &) = delete;
  ~StandardFloatMode() {
    if (mustRestore())
      restore();
  }

private:
#if defined(__x86_64__)
  static constexpr uint32_t kRaisedFlags = 0x3f, kStandard = 0x1f80;

  bool mustRestore() const { return (callers & ~kRaisedFlags) != kStandard; }
  void enter() {
    __builtin_ia32_ldmxcsr(kStandard);
    asm volatile("fnstenv %0; fninit" : "=m"(callersX87));
  }
  void restore() const {
    __builtin_ia32_ldmxcsr(callers);
    asm volatile("fldenv %0" : : "m"(callersX87));
  }

  const uint32_t callers = __builtin_ia32_stmxcsr();
  /// The C library rounds what it prints as the x87 unit would, and raises exceptions there.
  uint32_t callersX87[7] = {};
#elif defined(__aarch64__)
  bool mustRestore() const { return callers != 0; }
  static void enter() { __builtin_arm_wsr64("fpcr", 0); }
  void restore() const { __builtin_arm_wsr64("fpcr", callers); }

  const uint64_t callers = __builtin_arm_rsr64("fpcr");
#else
#error "the runtime supports x86-64 and AArch64"
#endif
};

} // namespace kina::rt
