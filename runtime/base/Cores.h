#pragma once

namespace kina::rt {

/// The cores that this process's affinity and its cgroups' quotas allow; at least one.
int availableCores();

} // namespace kina::rt
