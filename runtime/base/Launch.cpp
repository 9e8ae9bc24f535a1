#include "base/Launch.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

namespace kina::rt {

static int numberIn(const char *variable, int least) {
  const char *text = getenv(variable);
  long number = text ? strtol(text, nullptr, 10) : least;
  return number < least ? least : int(number);
}

Launch Launch::find() {
  return {numberIn("OMPI_COMM_WORLD_RANK", 0), numberIn("OMPI_COMM_WORLD_SIZE", 1),
          numberIn("OMPI_COMM_WORLD_LOCAL_SIZE", 1)};
}

bool hasForeignLauncher() {
  return !getenv("OMPI_COMM_WORLD_SIZE") &&
         (numberIn("PMI_SIZE", 1) > 1 || numberIn("SLURM_STEP_NUM_TASKS", 1) > 1);
}

/// The cores that the launcher had before it bound this rank; false if it bound none.
static bool findUnboundCores(cpu_set_t &cores) {
  if (!getenv("OMPI_MCA_orte_bound_at_launch"))
    return false;
  // Each rank leads a process group, which may have a script between the launcher and this process.
  char path[64], line[256] = {};
  snprintf(path, sizeof(path), "/proc/%d/stat", int(getpgrp()));
  FILE *file = fopen(path, "re");
  if (!file)
    return false;
  bool isRead = fgets(line, sizeof(line), file);
  fclose(file);
  // The line begins `pid (name) state parent`.
  const char *afterName = isRead ? strrchr(line, ')') : nullptr;
  long launcher = afterName ? strtol(afterName + strlen(") S"), nullptr, 10) : 0;
  return launcher > 0 && sched_getaffinity(pid_t(launcher), sizeof(cores), &cores) == 0;
}

int coresOfHost(int ownCores) {
  cpu_set_t cores;
  return findUnboundCores(cores) ? CPU_COUNT(&cores) : ownCores;
}

void widenDefaultBinding() {
  const char *const choices[] = {
      "OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_list",
      "OMPI_MCA_hwloc_base_cpu_set",        "OMPI_MCA_orte_rankfile",
      "OMPI_MCA_rmaps_base_cpus_per_rank",  "OMPI_MCA_rmaps_base_mapping_policy"};
  for (const char *choice : choices)
    if (getenv(choice))
      return;
  cpu_set_t own, all;
  if (findUnboundCores(all) && sched_getaffinity(0, sizeof(own), &own) == 0 &&
      CPU_COUNT(&own) < CPU_COUNT(&all) / Launch::find().ranksOnHost)
    sched_setaffinity(0, sizeof(all), &all);
}

} // namespace kina::rt
