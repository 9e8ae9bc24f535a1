#include "vulkan/Batch.h"

namespace kina::rt::vulkan {
namespace {

constexpr const char *kRecord = "record its work";

constexpr VkPipelineStageFlags kWorkStages =
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
constexpr VkAccessFlags kReads = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT;

/// Orders all earlier work on the queue before `stages`. Drivers make no use of a narrower barrier.
void addBarrier(const Functions &vk, VkCommandBuffer commands,
                VkPipelineStageFlags stages = kWorkStages,
                VkAccessFlags accesses = kReads | kWrites) {
  VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, kWrites, accesses};
  vk.CmdPipelineBarrier(commands, kWorkStages, stages, 0, 1, &barrier, 0, nullptr, 0, nullptr);
}

bool conflict(const Use &left, const Use &right) {
  return (left.isWritten || right.isWritten) && left.range.buffer == right.range.buffer &&
         left.range.offset < right.range.offset + right.range.bytes &&
         right.range.offset < left.range.offset + left.range.bytes;
}

/// Whether any of the `count` uses at `next` must wait for one from `unordered` up to them.
bool needsBarrier(const Use *unordered, const Use *next, uint32_t count) {
  for (; unordered != next; ++unordered)
    for (uint32_t i = 0; i < count; ++i)
      if (conflict(*unordered, next[i]))
        return true;
  return false;
}

} // namespace

void Batch::destroyPools(Device &device) {
  device.vk.DestroyDescriptorPool(device.handle, descriptors, nullptr);
  device.vk.DestroyQueryPool(device.handle, timestamps, nullptr);
  descriptors = VK_NULL_HANDLE;
  timestamps = VK_NULL_HANDLE;
}

void Batch::destroy(Device &device) {
  destroyPools(device);
  device.vk.DestroyFence(device.handle, fence, nullptr);
}

bool Batch::prepare(Device &device, VkCommandPool pool, const Script &wanted) {
  const Functions &vk = device.vk;
  destroyPools(device);
  VkCommandBufferAllocateInfo bufferInfo = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr,
                                            pool, VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  VkFenceCreateInfo fenceInfo = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, uint32_t(wanted.uses.size())};
  VkDescriptorPoolCreateInfo poolInfo = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                         .maxSets = uint32_t(wanted.commands.size()),
                                         .poolSizeCount = 1,
                                         .pPoolSizes = &size};
  VkQueryPoolCreateInfo queryInfo = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                     .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                     .queryCount = uint32_t(wanted.commands.size() + 1)};
  VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  if ((!commands &&
       !device.check(vk.AllocateCommandBuffers(device.handle, &bufferInfo, &commands), kRecord)) ||
      (!fence && !device.create(vk.CreateFence, fenceInfo, fence, kRecord)) ||
      !device.create(vk.CreateDescriptorPool, poolInfo, descriptors, kRecord) ||
      !device.check(vk.BeginCommandBuffer(commands, &begin), kRecord))
    return false;
  // Against the batches before this one.
  addBarrier(vk, commands);
  if (kina_rt_vk_program.profile < 0)
    return true;
  if (device.adapter->timestampBits == 0)
    return device.fail(KINA_UNAVAILABLE,
                       "a profile needs timestamps, which the Vulkan device '%s' lacks",
                       device.name());
  if (!device.create(vk.CreateQueryPool, queryInfo, timestamps, kRecord))
    return false;
  vk.CmdResetQueryPool(commands, timestamps, 0, queryInfo.queryCount);
  vk.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, 0);
  return true;
}

bool Batch::recordDispatch(Device &device, const Command &command, const Use *uses,
                           const char *parameters) {
  const Functions &vk = device.vk;
  const Pipeline &pipeline = *command.pipeline;
  VkDescriptorSetAllocateInfo setInfo = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                         descriptors, 1, &pipeline.setLayout};
  VkDescriptorSet set = VK_NULL_HANDLE;
  if (!device.check(vk.AllocateDescriptorSets(device.handle, &setInfo, &set), kRecord))
    return false;
  for (uint32_t i = 0; i < command.useCount; ++i) {
    const Range &range = uses[i].range;
    VkDescriptorBufferInfo buffer = {range.buffer, range.offset, range.bytes};
    VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                  .dstSet = set,
                                  .dstBinding = i,
                                  .descriptorCount = 1,
                                  .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                                  .pBufferInfo = &buffer};
    vk.UpdateDescriptorSets(device.handle, 1, &write, 0, nullptr);
  }
  vk.CmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
  vk.CmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout, 0, 1, &set, 0,
                           nullptr);
  if (command.parameterBytes != 0)
    vk.CmdPushConstants(commands, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                        command.parameterBytes, parameters);
  vk.CmdDispatch(commands, command.groups[0], command.groups[1], command.groups[2]);
  return true;
}

bool Batch::record(Device &device, VkCommandPool pool, const Script &wanted) {
  const Functions &vk = device.vk;
  forget();
  if (!prepare(device, pool, wanted))
    return false;
  const Use *uses = wanted.uses.begin(), *unordered = uses;
  const char *parameters = wanted.parameters.begin();
  uint32_t recorded = 0;
  for (const Command &command : wanted.commands) {
    // A timed command runs alone.
    if (timestamps || needsBarrier(unordered, uses, command.useCount)) {
      addBarrier(vk, commands);
      unordered = uses;
    }
    if (!command.pipeline) {
      VkBufferCopy region = {uses[0].range.offset, uses[1].range.offset, uses[0].range.bytes};
      vk.CmdCopyBuffer(commands, uses[0].range.buffer, uses[1].range.buffer, 1, &region);
    } else if (!recordDispatch(device, command, uses, parameters)) {
      return false;
    }
    if (timestamps)
      vk.CmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, ++recorded);
    uses += command.useCount;
    parameters += command.parameterBytes;
  }
  // A fence alone does not make the device's writes visible to the host.
  addBarrier(vk, commands, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
  return device.check(vk.EndCommandBuffer(commands), kRecord) &&
         device.checkMemory(script.commands.assign(wanted.commands) &&
                            script.uses.assign(wanted.uses) &&
                            script.parameters.assign(wanted.parameters));
}

bool Batch::submit(Device &device) {
  VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                       .commandBufferCount = 1,
                       .pCommandBuffers = &commands};
  isRunning = device.check(device.vk.QueueSubmit(device.queue, 1, &info, fence), "take more work");
  return isRunning;
}

bool Batch::wait(Device &device) {
  if (!isRunning)
    return true;
  isRunning = false;
  constexpr const char *kAction = "finish its work";
  return device.check(device.vk.WaitForFences(device.handle, 1, &fence, VK_TRUE, UINT64_MAX),
                      kAction) &&
         device.check(device.vk.ResetFences(device.handle, 1, &fence), kAction) &&
         (!timestamps || addTimes(device));
}

bool Batch::addTimes(Device &device) const {
  List<uint64_t> ticks;
  size_t count = script.commands.size() + 1;
  if (!device.checkMemory(ticks.grow(count)) ||
      !device.check(
          device.vk.GetQueryPoolResults(device.handle, timestamps, 0, count,
                                        count * sizeof(uint64_t), ticks.begin(), sizeof(uint64_t),
                                        VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
          "time its work"))
    return false;
  uint64_t validBits = UINT64_MAX >> (64 - device.adapter->timestampBits);
  for (size_t i = 0; i < script.commands.size(); ++i) {
    kina_kernel_profile &row = device.context->kernels[script.commands[i].profile];
    row.runs += 1;
    row.nanoseconds +=
        int64_t(double((ticks[i + 1] - ticks[i]) & validBits) * device.limits().timestampPeriod);
  }
  return true;
}

} // namespace kina::rt::vulkan
