#include "vulkan/Heap.h"

#include "base/Pages.h"

namespace kina::rt::vulkan {

/// Small buffers share blocks, since a device may allow only 4096 allocations.
constexpr uint64_t kSharedBlockBytes = 16 << 20, kFewestSharers = 4;

static uint64_t roomFor(uint64_t bytes) {
  return roundUp(Heap::paddedSize(bytes), KINA_VK_ALIGNMENT);
}

Heap::~Heap() {
  for (Block &block : blocks)
    device.release(block.allocation);
}

/// Cuts the arena into blocks that the device can allocate. Buffers keep their distances within a
/// block, so two that were apart stay apart.
bool Heap::divideArena() {
  const kina_vk_program &program = kina_rt_vk_program;
  List<const kina_vk_buffer *> byOffset;
  for (int64_t i = 0; i < program.buffer_count; ++i)
    if (program.buffers[i].arena_offset >= 0 && !byOffset.add(&program.buffers[i]))
      return false;
  if (!blocks.grow(byOffset.size()) || !homes.grow(program.buffer_count))
    return false;
  if (!byOffset.empty())
    qsort(static_cast<void *>(byOffset.begin()), byOffset.size(), sizeof(void *),
          [](const void *left, const void *right) {
            int64_t a = (*static_cast<const kina_vk_buffer *const *>(left))->arena_offset,
                    b = (*static_cast<const kina_vk_buffer *const *>(right))->arena_offset;
            return int(a > b) - int(a < b);
          });
  size_t count = 0;
  uint64_t base = 0;
  for (const kina_vk_buffer *buffer : byOffset) {
    uint64_t end = buffer->arena_offset + roomFor(buffer->bytes);
    if (count == 0 || end - base > device.adapter->mostAllocationBytes()) {
      base = buffer->arena_offset;
      ++count;
    }
    if (uint64_t &bytes = blocks[count - 1].bytes; end - base > bytes)
      bytes = end - base;
    homes[buffer - program.buffers] = {count, buffer->arena_offset - base};
  }
  return true;
}

bool Heap::findHome(Home &home, int64_t staticBytes) {
  uint64_t bytes = staticBytes == KINA_DYNAMIC ? 0 : roomFor(staticBytes);
  uint64_t blockBytes = device.limitAllocation(kSharedBlockBytes);
  if (bytes == 0 || bytes > blockBytes / kFewestSharers) {
    if (!blocks.add({{}, bytes}))
      return false;
    home = {blocks.size(), 0};
    return true;
  }
  if (shared.block == 0 || shared.offset + bytes > blockBytes) {
    if (!blocks.add({{}, blockBytes}))
      return false;
    shared = {blocks.size(), 0};
  }
  home = shared;
  shared.offset += bytes;
  return true;
}

Range Heap::place(int32_t buffer, uint64_t bytes) {
  int64_t staticBytes = kina_rt_vk_program.buffers[buffer].bytes;
  if (!device.checkMemory((!homes.empty() || divideArena()) &&
                          (homes[buffer].block || findHome(homes[buffer], staticBytes))))
    return {};
  Home home = homes[buffer];
  Block &block = blocks[home.block - 1];
  if (staticBytes == KINA_DYNAMIC && roomFor(bytes) > block.allocation.bytes) {
    // Growing by half at least keeps a loop of ever larger values from allocating on every step.
    uint64_t roomy = roomFor(block.allocation.bytes + block.allocation.bytes / 2);
    block.bytes = roomy > roomFor(bytes) && roomy <= device.adapter->mostAllocationBytes()
                      ? roomy
                      : roomFor(bytes);
    if (!queue.retire(block.allocation))
      return {};
  }
  if (!block.allocation.buffer && !device.allocate(block.allocation, block.bytes, Memory::Local))
    return {};
  return {block.allocation.buffer, home.offset, bytes};
}

} // namespace kina::rt::vulkan
