#include "base/Cores.h"

#include "base/Cgroups.h"
#include "base/Launch.h"

#include <limits.h>
#include <sched.h>
#include <unistd.h>

namespace kina::rt {

static int smaller(int left, int right) { return left < right ? left : right; }

static void applyQuota(const Cgroup &group, void *state) {
  int &cores = *static_cast<int *>(state);
  long quota = group.readNumber(group.isVersion2 ? "cpu.max" : "cpu.cfs_quota_us");
  long period =
      group.isVersion2 ? group.readNumber("cpu.max", 1) : group.readNumber("cpu.cfs_period_us");
  // Rounds down: a spinning thread too many would have all of them throttled.
  if (quota > 0 && period > 0 && quota / period < cores)
    cores = int(quota / period);
}

int coresOfQuota(const char *root) {
  int cores = INT_MAX;
  forEachCgroup(root, "cpu", applyQuota, &cores);
  return cores;
}

int availableCores() {
  cpu_set_t allowed;
  int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                  ? CPU_COUNT(&allowed)
                  : int(sysconf(_SC_NPROCESSORS_ONLN));
  cores = smaller(cores, smaller(coresOfHost(cores), coresOfQuota()) / Launch::find().ranksOnHost);
  return cores < 1 ? 1 : cores;
}

} // namespace kina::rt
