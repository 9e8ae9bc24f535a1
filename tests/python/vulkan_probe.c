/* Stands in for the Vulkan loader, to count calls and to imitate other devices and their failures.

   PROBE_LOADER   the real loader's path
   PROBE_LOG      a file that gets the name of each counted call
   PROBE_FAULTS   any of the words that `has` is asked about below */
#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALL_ALLOCATION = 1 << 20, WIDE_ALIGNMENT = 256 };

static int has(const char *fault) { return strstr(getenv("PROBE_FAULTS"), fault) != NULL; }

static void note(const char *call) {
  FILE *log = fopen(getenv("PROBE_LOG"), "a");
  fprintf(log, "%s\n", call);
  fclose(log);
}

/* Declares the real function, and begins the one that takes its place. */
#define WRAP(result, name, parameters)                                                             \
  static PFN_vk##name real##name;                                                                  \
  static result wrap##name parameters

WRAP(VkResult, QueueSubmit, (VkQueue q, uint32_t n, const VkSubmitInfo *s, VkFence f)) {
  note("submit");
  return realQueueSubmit(q, n, s, f);
}

WRAP(VkResult, WaitForFences, (VkDevice d, uint32_t n, const VkFence *f, VkBool32 a, uint64_t t)) {
  note("wait");
  VkResult result = realWaitForFences(d, n, f, a, t);
  return has("lost") ? VK_ERROR_DEVICE_LOST : result;
}

WRAP(VkResult, EndCommandBuffer, (VkCommandBuffer c)) {
  note("record");
  return realEndCommandBuffer(c);
}

WRAP(void, CmdDispatch, (VkCommandBuffer c, uint32_t x, uint32_t y, uint32_t z)) {
  note("dispatch");
  realCmdDispatch(c, x, y, z);
}

WRAP(void, CmdCopyBuffer,
     (VkCommandBuffer c, VkBuffer s, VkBuffer t, uint32_t n, const VkBufferCopy *r)) {
  note("copy");
  realCmdCopyBuffer(c, s, t, n, r);
}

WRAP(void, CmdPipelineBarrier,
     (VkCommandBuffer c, VkPipelineStageFlags s, VkPipelineStageFlags t, VkDependencyFlags f,
      uint32_t mn, const VkMemoryBarrier *m, uint32_t bn, const VkBufferMemoryBarrier *b,
      uint32_t in, const VkImageMemoryBarrier *i)) {
  note("barrier");
  if (!has("no-barriers"))
    realCmdPipelineBarrier(c, s, t, f, mn, m, bn, b, in, i);
}

WRAP(VkResult, CreateComputePipelines,
     (VkDevice d, VkPipelineCache c, uint32_t n, const VkComputePipelineCreateInfo *i,
      const VkAllocationCallbacks *a, VkPipeline *p)) {
  note("pipeline");
  return realCreateComputePipelines(d, c, n, i, a, p);
}

WRAP(VkResult, AllocateMemory,
     (VkDevice d, const VkMemoryAllocateInfo *i, const VkAllocationCallbacks *a,
      VkDeviceMemory *m)) {
  note("allocate");
  if (has("full") || (has("small") && i->allocationSize > SMALL_ALLOCATION))
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  return realAllocateMemory(d, i, a, m);
}

WRAP(void, UpdateDescriptorSets,
     (VkDevice d, uint32_t n, const VkWriteDescriptorSet *w, uint32_t cn,
      const VkCopyDescriptorSet *c)) {
  for (uint32_t i = 0; i < n; ++i)
    if (w[i].pBufferInfo->offset % WIDE_ALIGNMENT != 0)
      note("misaligned");
  realUpdateDescriptorSets(d, n, w, cn, c);
}

WRAP(void, GetPhysicalDeviceFeatures2, (VkPhysicalDevice d, VkPhysicalDeviceFeatures2 *f)) {
  realGetPhysicalDeviceFeatures2(d, f);
  f->features.shaderFloat64 &= !has("no-f64");
}

WRAP(void, GetPhysicalDeviceProperties2, (VkPhysicalDevice d, VkPhysicalDeviceProperties2 *p)) {
  realGetPhysicalDeviceProperties2(d, p);
  if (!has("small"))
    return;
  p->properties.limits.maxStorageBufferRange = SMALL_ALLOCATION;
  for (VkBaseOutStructure *next = p->pNext; next; next = next->pNext)
    if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)
      ((VkPhysicalDeviceVulkan11Properties *)next)->maxMemoryAllocationSize = SMALL_ALLOCATION;
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *function) {
  void *loader = dlopen(getenv("PROBE_LOADER"), RTLD_NOW);
  PFN_vkVoidFunction real =
      ((PFN_vkGetInstanceProcAddr)dlsym(loader, "vkGetInstanceProcAddr"))(instance, function);
#define REPLACE(name)                                                                              \
  if (strcmp(function, "vk" #name) == 0) {                                                         \
    real##name = (PFN_vk##name)real;                                                               \
    return (PFN_vkVoidFunction)wrap##name;                                                         \
  }
  REPLACE(QueueSubmit)
  REPLACE(WaitForFences)
  REPLACE(EndCommandBuffer)
  REPLACE(CmdDispatch)
  REPLACE(CmdCopyBuffer)
  REPLACE(CmdPipelineBarrier)
  REPLACE(CreateComputePipelines)
  REPLACE(AllocateMemory)
  REPLACE(UpdateDescriptorSets)
  REPLACE(GetPhysicalDeviceFeatures2)
  REPLACE(GetPhysicalDeviceProperties2)
  return real;
}
