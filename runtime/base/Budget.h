// Linux lends more memory than it has, and kills a process that then uses it. Counting what has
// been taken turns that into an error.
#pragma once

#include <stddef.h>

namespace kina::rt {

/// Counts `bytes` as taken, unless this copy of the runtime would then hold more than the machine's
/// memory and swap, or than its control groups allow.
bool claimMemory(size_t bytes);
void returnMemory(size_t bytes);

} // namespace kina::rt
