// Tells by its name whether a tensor that a program leaves unread is a part of the same network.
// Checkpoints hold harmless extras too, such as another head, counters or an optimiser's state.
//
// With `layers.5.q.weight` taken:
//
//   layers.6.q.weight      belongs: another layer
//   layers.5.q.bias        belongs: its bias
//   layers.5.norm.weight   belongs: another weight of its layer
//   layers.5.norm.num_batches_tracked, pooler.weight, optimizer.6.exp_avg   do not
//
// Likewise `l.b` belongs with `l.w`, and `bias_l0` or `weight_l0_reverse` with `weight_l0`.
#pragma once

#include <stddef.h>

namespace kina::rt {

/// The first of the `count` names in `taken` that `unread` belongs with, or null.
const char *findRelative(const char *unread, const char *const *taken, size_t count);

} // namespace kina::rt
