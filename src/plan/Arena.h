// Gives temporary buffers their places, sharing memory between those never needed at once.
#pragma once

#include "plan/Liveness.h"

namespace kina {

struct Tenancy {
  Buffer *buffer;
  Span span;
};

/// Sets each buffer's offset and returns the arena's size.
int64_t packArena(SmallVector<Tenancy> tenancies, int64_t alignment);

/// Sets each buffer's slot and returns the number of slots.
int64_t shareSlots(SmallVector<Tenancy> tenancies);

} // namespace kina
