#include "base/Cores.h"

#include "mpi/Launch.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

namespace kina::rt {

static int smaller(int left, int right) { return left < right ? left : right; }

/// Reads a file's first two numbers. Leaves 0 for any that is missing or is a word, such as "max".
static void readNumbers(const char *root, const char *group, const char *name, long numbers[2]) {
  char path[2 * PATH_MAX], line[64] = {};
  snprintf(path, sizeof(path), "%s%s/%s", root, group, name);
  if (FILE *file = fopen(path, "re")) {
    if (!fgets(line, sizeof(line), file))
      line[0] = '\0';
    fclose(file);
  }
  char *rest = nullptr;
  numbers[0] = strtol(line, &rest, 10);
  numbers[1] = strtol(rest, nullptr, 10);
}

static int coresOfGroup(const char *group, bool isVersion2) {
  long quota[2], period[2];
  if (isVersion2) {
    readNumbers("/sys/fs/cgroup", group, "cpu.max", quota);
    period[0] = quota[1];
  } else {
    readNumbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_quota_us", quota);
    readNumbers("/sys/fs/cgroup/cpu", group, "cpu.cfs_period_us", period);
  }
  // Rounds down: a spinning thread too many would have all of them throttled.
  return quota[0] > 0 && period[0] > 0 ? int(quota[0] / period[0]) : INT_MAX;
}

static int coresOfQuota() {
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups)
    return INT_MAX;
  int cores = INT_MAX;
  // Each line is `id:controllers:/path`, with no controllers in version 2.
  for (char line[PATH_MAX]; fgets(line, sizeof(line), groups);) {
    line[strcspn(line, "\n")] = '\0';
    char *group = strstr(line, ":/");
    if (!group || group == line)
      continue;
    bool isVersion2 = group[-1] == ':';
    *group++ = '\0';
    if (!isVersion2 && !strstr(line, "cpu"))
      continue;
    // The limits of enclosing groups apply too.
    cores = smaller(cores, coresOfGroup(group, isVersion2));
    while (char *slash = strrchr(group, '/')) {
      *slash = '\0';
      cores = smaller(cores, coresOfGroup(group, isVersion2));
    }
  }
  fclose(groups);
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
