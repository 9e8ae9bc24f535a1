#pragma once

namespace kina::rt {

/// The cores that this process's affinity and its cgroups' quotas allow; at least one. Under
/// `mpirun`, at most its share of its host's.
int availableCores();

/// The whole cores that the cgroups' quotas allow, or INT_MAX. `root` is as for `forEachCgroup`.
int coresOfQuota(const char *root = "");

} // namespace kina::rt
