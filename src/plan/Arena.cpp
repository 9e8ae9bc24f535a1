#include "plan/Arena.h"

namespace kina {

int64_t packArena(SmallVector<Tenancy> tenancies, int64_t alignment) {
  // Largest first, each at the lowest offset that is free for all of its life.
  llvm::sort(tenancies, [](const Tenancy &left, const Tenancy &right) {
    return left.buffer->bytes > right.buffer->bytes;
  });
  auto endOf = [&](const Buffer *buffer) {
    return int64_t(llvm::alignTo(buffer->place + buffer->bytes, alignment));
  };
  int64_t arenaBytes = 0;
  SmallVector<Tenancy> byOffset;
  for (const Tenancy &tenancy : tenancies) {
    Buffer *buffer = tenancy.buffer;
    buffer->place = 0;
    for (const Tenancy &other : byOffset) {
      if (other.buffer->place >= buffer->place + buffer->bytes)
        break;
      if (other.span.overlaps(tenancy.span))
        buffer->place = std::max(buffer->place, endOf(other.buffer));
    }
    arenaBytes = std::max(arenaBytes, endOf(buffer));
    byOffset.insert(
        llvm::partition_point(
            byOffset, [&](const Tenancy &other) { return other.buffer->place <= buffer->place; }),
        tenancy);
  }
  return arenaBytes;
}

int64_t shareSlots(SmallVector<Tenancy> tenancies) {
  llvm::sort(tenancies, [](const Tenancy &left, const Tenancy &right) {
    return left.span.first < right.span.first;
  });
  SmallVector<Position> busyUntil;
  for (const Tenancy &tenancy : tenancies) {
    auto *slot = llvm::find_if(busyUntil, [&](Position last) { return last < tenancy.span.first; });
    if (slot == busyUntil.end())
      slot = &busyUntil.emplace_back();
    *slot = tenancy.span.last;
    tenancy.buffer->place = slot - busyUntil.begin();
  }
  return busyUntil.size();
}

} // namespace kina
