// The floating-point mode that compiled code is written for.
#pragma once

#include <fenv.h>
#include <stdint.h>

namespace kina::rt {

/// While it lives, this thread rounds to nearest, keeps subnormals and does not trap. The host may
/// have chosen otherwise, even unawares: loading code built with -ffast-math can be enough.
class StandardFloatMode {
public:
  StandardFloatMode() {
    if (mustRestore) {
      fegetenv(&callers);
      fesetenv(FE_DFL_ENV);
    }
  }
  StandardFloatMode(const StandardFloatMode &) = delete;
  ~StandardFloatMode() {
    if (mustRestore)
      fesetenv(&callers);
  }

private:
  /// Reads the register itself, since `fegetenv` takes longer than a small call.
  static bool isStandard() {
#if defined(__x86_64__)
    constexpr uint32_t kRaisedFlags = 0x3f, kAllTrapsMasked = 0x1f80;
    return (__builtin_ia32_stmxcsr() & ~kRaisedFlags) == kAllTrapsMasked;
#elif defined(__aarch64__)
    return __builtin_arm_rsr64("fpcr") == 0;
#else
    return false;
#endif
  }

  const bool mustRestore = !isStandard();
  fenv_t callers;
};

} // namespace kina::rt
