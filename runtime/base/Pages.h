// Memory straight from the kernel, on huge pages when it is large enough to gain from them.
#pragma once

#include "base/Budget.h"

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

namespace kina::rt {

constexpr size_t kHugePageBytes = size_t(2) << 20;
/// The largest base page of any supported system.
constexpr size_t kPageBytes = size_t(64) << 10;
/// Smaller blocks are covered by the TLB anyway, and would waste most of a huge page.
constexpr size_t kHugePageThreshold = kHugePageBytes / 4;

constexpr size_t roundUp(size_t value, size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// The length of the mapping that holds `bytes`. Its tail is a huge page only if that is well used.
constexpr size_t mappedLength(size_t bytes) {
  size_t length = roundUp(bytes == 0 ? 1 : bytes, kPageBytes);
  return length % kHugePageBytes >= kHugePageThreshold ? roundUp(length, kHugePageBytes) : length;
}
// A block may be released by its mapped length, which must then not grow again.
static_assert(mappedLength(mappedLength(kHugePageThreshold - 1)) ==
              mappedLength(kHugePageThreshold - 1));

/// Zeroed memory, or null.
inline char *allocatePages(size_t bytes) {
  if (bytes > SIZE_MAX / 2)
    return nullptr;
  size_t length = mappedLength(bytes);
  if (!claimMemory(length))
    return nullptr;
  size_t slack = length >= kHugePageBytes ? kHugePageBytes : 0;
  void *mapping =
      mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) {
    returnMemory(length);
    return nullptr;
  }
  char *start = static_cast<char *>(mapping);
  if (slack == 0)
    return start;
  size_t before = roundUp(uintptr_t(start), kHugePageBytes) - uintptr_t(start);
  if (before != 0)
    munmap(start, before);
  munmap(start + before + length, slack - before);
  madvise(start + before, length, MADV_HUGEPAGE);
  return start + before;
}

inline void releasePages(char *memory, size_t bytes) {
  if (!memory)
    return;
  munmap(memory, mappedLength(bytes));
  returnMemory(mappedLength(bytes));
}

/// Lets the pages that hold part of a file's read-only mapping stop being resident until they are
/// read again.
inline void evictFilePages(const char *start, size_t bytes) {
  size_t intoPage = uintptr_t(start) % size_t(sysconf(_SC_PAGESIZE));
  madvise(const_cast<char *>(start) - intoPage, bytes + intoPage, MADV_DONTNEED);
}

} // namespace kina::rt
