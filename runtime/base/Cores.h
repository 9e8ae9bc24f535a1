#pragma once

namespace kina::rt {

/// The cores that this process's affinity and its cgroups' quotas allow; at least one. Under
/// `mpirun`, at most its share of its host's.
int availableCores();

} // namespace kina::rt
