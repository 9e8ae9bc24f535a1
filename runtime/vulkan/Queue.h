// Gathers work for the device, and submits it when the host needs its results.
#pragma once

#include "vulkan/Batch.h"

namespace kina::rt::vulkan {

class Queue {
public:
  explicit Queue(Device &device) : device(device) {}
  ~Queue();

  bool add(const Command &command, const Use *uses, const void *parameters);
  bool copy(const Range &to, const Range &from);
  /// Reads `from` before it returns.
  bool upload(const Range &to, const char *from);
  /// Writes `to` by the end of the next `drain`.
  bool download(char *to, const Range &from);
  bool hasDownloads() const { return !downloads.empty(); }

  /// Submits what has been gathered, and waits for everything.
  bool drain();
  /// Frees the allocation once no queued work uses it.
  bool retire(Allocation &allocation);

private:
  struct Download {
    char *to;
    const char *from;
    uint64_t bytes;
  };

  /// Enough for the runs of a call to be reused by the next, and for a long loop to stay ahead of
  /// the device.
  static constexpr int kBatchCount = 32;

  bool addCopy(const Range &to, const Range &from, int row);
  bool flush();
  Batch *chooseBatch();
  /// Staging memory for `bytes`, or for as much of them as it can ever hold. Empty on failure.
  Range stage(uint64_t bytes);
  void copyOnHost(char *to, const char *from, uint64_t bytes, int row) const;

  Device &device;
  Script pending;
  VkCommandPool pool = VK_NULL_HANDLE;
  Batch batches[kBatchCount];
  uint64_t submissions = 0;

  Allocation staging = {};
  uint64_t stagedBytes = 0;
  List<Download> downloads;
  List<Allocation> retired;
};

} // namespace kina::rt::vulkan
