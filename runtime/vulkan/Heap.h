// Gives each buffer its device memory, when the device first needs it.
#pragma once

#include "vulkan/Queue.h"

namespace kina::rt::vulkan {

class Heap {
public:
  Heap(Device &device, Queue &queue) : device(device), queue(queue) {}
  ~Heap();

  /// Where the first `bytes` of a buffer lie; empty on failure. At least `paddedSize(bytes)` are
  /// the buffer's own. One that has to grow loses its contents.
  Range place(int32_t buffer, uint64_t bytes);

  /// Shaders read and write whole words and vectors, and no binding may be empty.
  static uint64_t paddedSize(uint64_t bytes) { return bytes == 0 ? 16 : (bytes + 15) / 16 * 16; }

private:
  /// A block is allocated when the first buffer in it is used.
  struct Block {
    Allocation allocation;
    uint64_t bytes;
  };

  struct Home {
    /// One more than its block's position; 0 until it has one.
    size_t block;
    uint64_t offset;
  };

  bool divideArena();
  bool findHome(Home &home, int64_t staticBytes);

  Device &device;
  Queue &queue;
  List<Block> blocks;
  List<Home> homes;
  /// Where the next small buffer goes.
  Home shared = {};
};

} // namespace kina::rt::vulkan
