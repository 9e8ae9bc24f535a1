#include "vulkan/Device.h"

#include <inttypes.h>

namespace kina::rt::vulkan {

bool Device::fail(kina_status status, const char *format, ...) const {
  char text[sizeof(Message)];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof(text), format, arguments);
  va_end(arguments);
  rt::fail(context, status, text);
  return false;
}

bool Device::check(VkResult result, const char *action) {
  switch (result) {
  case VK_SUCCESS:
    return true;
  case VK_ERROR_DEVICE_LOST:
    isLost = true;
    return fail(KINA_DEVICE_ERROR, "the Vulkan device '%s' was lost", name());
  case VK_ERROR_OUT_OF_DEVICE_MEMORY:
  case VK_ERROR_TOO_MANY_OBJECTS:
    return fail(KINA_OUT_OF_MEMORY, "the Vulkan device '%s' is out of memory, and cannot %s",
                name(), action);
  case VK_ERROR_OUT_OF_HOST_MEMORY:
    return fail(KINA_OUT_OF_MEMORY, "the host is out of memory, so Vulkan cannot %s", action);
  default:
    return fail(KINA_DEVICE_ERROR, "the Vulkan device '%s' cannot %s (VkResult %d)", name(), action,
                result);
  }
}

bool Device::choose() {
  Message error;
  if (!instance.open(error))
    return fail(KINA_UNAVAILABLE, "the program needs a Vulkan device, but %s", error.text());
  int32_t option = context->options.device;
  size_t number = option == 0 ? instance.best() : size_t(option) - 1;
  if (number >= instance.adapters.size())
    return fail(KINA_UNAVAILABLE, "there is no Vulkan device %d; `kina devices` lists %zu",
                option - 1, instance.adapters.size());
  adapter = &instance.adapters[number];
  return !adapter->problem ||
         fail(KINA_UNAVAILABLE, "cannot use the Vulkan device '%s': %s", name(), adapter->problem);
}

bool Device::open(kina_context *owner) {
  context = owner;
  if (!choose())
    return false;
  float priority = 1;
  VkDeviceQueueCreateInfo queueInfo = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = adapter->queueFamily,
                                       .queueCount = 1,
                                       .pQueuePriorities = &priority};
  // Only these, since others, such as robust access, would slow every kernel.
  VkPhysicalDeviceFeatures features = {.shaderFloat64 = adapter->features.shaderFloat64,
                                       .shaderInt64 = adapter->features.shaderInt64,
                                       .shaderInt16 = adapter->features.shaderInt16};
  VkPhysicalDeviceVulkan12Features features12 = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
      .storageBuffer8BitAccess = adapter->features12.storageBuffer8BitAccess,
      .shaderFloat16 = adapter->features12.shaderFloat16,
      .shaderInt8 = adapter->features12.shaderInt8,
      .shaderSubgroupExtendedTypes = adapter->features12.shaderSubgroupExtendedTypes};
  VkPhysicalDeviceVulkan11Features features11 = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
      .pNext = &features12,
      .storageBuffer16BitAccess = adapter->features11.storageBuffer16BitAccess};
  VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             .pNext = &features11,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queueInfo,
                             .pEnabledFeatures = &features};
  VkDevice created = VK_NULL_HANDLE;
  if (!check(vk.CreateDevice(adapter->handle, &info, nullptr, &created), "start"))
    return false;
  handle = created;
  vk.GetDeviceQueue(handle, adapter->queueFamily, 0, &queue);
  return true;
}

void Device::waitUntilIdle() const {
  if (handle)
    vk.DeviceWaitIdle(handle);
}

Device::~Device() {
  if (handle)
    vk.DestroyDevice(handle, nullptr);
}

int32_t Device::findMemoryType(uint32_t allowed, Memory kind) const {
  // Drivers list the plainest and fastest types first. Every device has one that suits.
  auto firstWith = [&](VkMemoryPropertyFlags flags) {
    for (uint32_t i = 0; i < adapter->memory.memoryTypeCount; ++i)
      if ((allowed >> i & 1) && (adapter->memory.memoryTypes[i].propertyFlags & flags) == flags)
        return int32_t(i);
    return -1;
  };
  if (kind == Memory::Local)
    return firstWith(VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT);
  constexpr VkMemoryPropertyFlags kShared =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  // The host reads uncached memory very slowly.
  int32_t cached = firstWith(kShared | VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  return cached >= 0 ? cached : firstWith(kShared);
}

bool Device::allocate(Allocation &allocation, uint64_t bytes, Memory kind) {
  Message action;
  action.add("allocate %" PRIu64 " bytes", bytes);
  if (bytes > adapter->mostAllocationBytes())
    return fail(KINA_OUT_OF_MEMORY,
                "the Vulkan device '%s' cannot %s at once: its maxMemoryAllocationSize is %" PRIu64,
                name(), action.text(), adapter->mostAllocationBytes());
  VkBufferCreateInfo bufferInfo = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                   .size = bytes,
                                   .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                            VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  if (kind == Memory::Local)
    bufferInfo.usage |= VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
  Allocation made = {.bytes = bytes};
  if (!create(vk.CreateBuffer, bufferInfo, made.buffer, action.text()))
    return false;

  VkMemoryRequirements needs;
  vk.GetBufferMemoryRequirements(handle, made.buffer, &needs);
  int32_t type = findMemoryType(needs.memoryTypeBits, kind);
  VkMemoryAllocateInfo memoryInfo = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, nullptr, needs.size,
                                     uint32_t(type)};
  // Asking for more than a heap holds is not a failure but undefined.
  bool mayFit =
      type >= 0 &&
      needs.size <= adapter->memory.memoryHeaps[adapter->memory.memoryTypes[type].heapIndex].size;
  VkResult result = mayFit ? vk.AllocateMemory(handle, &memoryInfo, nullptr, &made.memory)
                           : VK_ERROR_OUT_OF_DEVICE_MEMORY;
  if (result != VK_SUCCESS)
    made.memory = VK_NULL_HANDLE;
  else
    result = vk.BindBufferMemory(handle, made.buffer, made.memory, 0);
  if (result == VK_SUCCESS && kind == Memory::Staging)
    result = vk.MapMemory(handle, made.memory, 0, VK_WHOLE_SIZE, 0,
                          reinterpret_cast<void **>(&made.mapped));
  if (result == VK_SUCCESS)
    allocation = made;
  else
    release(made);
  return check(result, action.text());
}

void Device::release(Allocation &allocation) const {
  if (allocation.buffer) {
    vk.DestroyBuffer(handle, allocation.buffer, nullptr);
    vk.FreeMemory(handle, allocation.memory, nullptr);
  }
  allocation = {};
}

} // namespace kina::rt::vulkan
