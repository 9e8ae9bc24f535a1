// Debian 12's LLVM and C++ library call `arc4random`, which is new in glibc 2.36. With this one,
// the self-contained command runs on 2.34.
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

uint32_t arc4random(void) {
  uint32_t bits;
  if (getentropy(&bits, sizeof bits) != 0)
    abort();
  return bits;
}
