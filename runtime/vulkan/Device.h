// The device that a context uses, its memory, and its failures.
#pragma once

#include "library/Context.h"
#include "vulkan/Instance.h"

namespace kina::rt::vulkan {

/// A buffer with memory of its own.
struct Allocation {
  VkBuffer buffer;
  VkDeviceMemory memory;
  uint64_t bytes;
  /// Set for memory that the host can reach.
  char *mapped;
};

enum class Memory : uint8_t { Local, Staging };

/// Here and in its users, a function that returns false has recorded its failure in the context.
class Device {
public:
  ~Device();

  bool open(kina_context *owner);
  bool isOpen() const { return handle != VK_NULL_HANDLE; }
  void waitUntilIdle() const;

  bool allocate(Allocation &allocation, uint64_t bytes, Memory kind);
  /// `bytes`, or the most that can be allocated at once if that is less.
  uint64_t limitAllocation(uint64_t bytes) const {
    return bytes < adapter->mostAllocationBytes() ? bytes : adapter->mostAllocationBytes();
  }
  void release(Allocation &allocation) const;

  /// `action` completes "cannot ...".
  bool check(VkResult result, const char *action);
  /// Calls one of the `vkCreate` functions, and sets `object` only if that succeeds.
  template <typename Function, typename Info, typename Object>
  bool create(Function function, const Info &info, Object &object, const char *action) {
    Object made = VK_NULL_HANDLE;
    if (!check(function(handle, &info, nullptr, &made), action))
      return false;
    object = made;
    return true;
  }
  /// For an allocation on the host.
  bool checkMemory(bool isAllocated) {
    return isAllocated || check(VK_ERROR_OUT_OF_HOST_MEMORY, "keep its records");
  }
  __attribute__((format(printf, 3, 4))) bool fail(kina_status status, const char *format,
                                                  ...) const;
  bool hasFailed() const { return context->status != KINA_OK; }

  const char *name() const { return adapter->properties.deviceName; }
  const VkPhysicalDeviceLimits &limits() const { return adapter->properties.limits; }

  Instance instance;
  const Functions &vk = instance.vk;
  kina_context *context = nullptr;
  Adapter *adapter = nullptr;
  VkDevice handle = VK_NULL_HANDLE;
  VkQueue queue = VK_NULL_HANDLE;
  /// Set once queued work has been lost, after which no buffer's contents can be trusted.
  bool isLost = false;

private:
  bool choose();
  int32_t findMemoryType(uint32_t allowed, Memory kind) const;
};

} // namespace kina::rt::vulkan
