#include "base/Budget.h"

#include "base/Cgroups.h"

#include <stdint.h>
#include <sys/sysinfo.h>

namespace kina::rt {

/// Up to this, the system is not asked.
constexpr size_t kCertainBytes = size_t(64) << 20;

static size_t claimedBytes = 0, knownCapacity = kCertainBytes;

static size_t readCapacity() {
  struct sysinfo machine = {};
  if (sysinfo(&machine) != 0)
    return SIZE_MAX;
  size_t memory = machine.totalram * machine.mem_unit;
  auto lower = [](const Cgroup &group, void *state) {
    size_t &least = *static_cast<size_t *>(state);
    long limit = group.readNumber(group.isVersion2 ? "memory.max" : "memory.limit_in_bytes");
    if (limit > 0 && size_t(limit) < least)
      least = limit;
  };
  forEachCgroup("", "memory", lower, &memory);
  return memory + machine.totalswap * machine.mem_unit;
}

/// Asks again before any refusal, since a container's limit can be raised.
static bool fits(size_t bytes) {
  if (bytes <= __atomic_load_n(&knownCapacity, __ATOMIC_RELAXED))
    return true;
  size_t capacity = readCapacity();
  __atomic_store_n(&knownCapacity, capacity, __ATOMIC_RELAXED);
  return bytes <= capacity;
}

bool claimMemory(size_t bytes) {
  if (!fits(bytes))
    return false;
  if (fits(__atomic_add_fetch(&claimedBytes, bytes, __ATOMIC_RELAXED)))
    return true;
  returnMemory(bytes);
  return false;
}

void returnMemory(size_t bytes) { __atomic_sub_fetch(&claimedBytes, bytes, __ATOMIC_RELAXED); }

} // namespace kina::rt
