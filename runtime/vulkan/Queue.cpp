#include "vulkan/Queue.h"

#include "base/Clock.h"
#include "base/Pages.h"

namespace kina::rt::vulkan {

/// A longer run is submitted in parts, without waiting, which bounds the memory of a long loop.
constexpr size_t kMostCommands = 4096;
/// Staging memory grows to what one run moves. Beyond the most, it moves in parts.
constexpr uint64_t kLeastStagingBytes = 4 << 20, kMostStagingBytes = 256 << 20;

static int32_t profileRow(int row) {
  return kina_rt_vk_program.profile < 0 ? -1 : int32_t(kina_rt_vk_program.profile + row);
}

Queue::~Queue() {
  if (!device.isOpen())
    return;
  device.vk.DestroyCommandPool(device.handle, pool, nullptr);
  for (Batch &batch : batches)
    batch.destroy(device);
  for (Allocation &allocation : retired)
    device.release(allocation);
  device.release(staging);
}

bool Queue::add(const Command &command, const Use *uses, const void *parameters) {
  if (pending.commands.size() >= kMostCommands && !flush())
    return false;
  Use *ownUses = pending.uses.grow(command.useCount);
  char *ownParameters = pending.parameters.grow(command.parameterBytes);
  if (!ownUses || !ownParameters || !pending.commands.add(command)) {
    device.isLost = true;
    return device.checkMemory(false);
  }
  memcpy(ownUses, uses, command.useCount * sizeof(Use));
  if (command.parameterBytes != 0)
    memcpy(ownParameters, parameters, command.parameterBytes);
  return true;
}

bool Queue::addCopy(const Range &to, const Range &from, int row) {
  Use uses[] = {{from, false}, {to, true}};
  return add({.useCount = 2, .profile = profileRow(row)}, uses, nullptr);
}

bool Queue::copy(const Range &to, const Range &from) {
  return from.bytes == 0 || addCopy(to, from, KINA_VK_COPY);
}

/// An idle batch that already holds the pending work, else the one that was used longest ago.
Batch *Queue::chooseBatch() {
  Batch *oldest = batches;
  for (Batch &batch : batches) {
    if (!batch.isRunning && batch.holds(pending))
      return &batch;
    if (batch.lastUse < oldest->lastUse)
      oldest = &batch;
  }
  return oldest->wait(device) ? oldest : nullptr;
}

bool Queue::flush() {
  if (pending.commands.empty())
    return true;
  VkCommandPoolCreateInfo poolInfo = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                      VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                      device.adapter->queueFamily};
  if (!pool && !device.create(device.vk.CreateCommandPool, poolInfo, pool, "record its work"))
    return false;
  Batch *batch = chooseBatch();
  int32_t row = profileRow(KINA_VK_SUBMIT);
  int64_t start = row < 0 ? 0 : nanoseconds();
  if (!batch || !(batch->holds(pending) || batch->record(device, pool, pending)) ||
      !batch->submit(device)) {
    device.isLost = true;
    return false;
  }
  if (row >= 0)
    kina_rt_record(device.context, row, start);
  batch->lastUse = ++submissions;
  pending.clear();
  return true;
}

bool Queue::drain() {
  if (!flush())
    return false;
  for (Batch &batch : batches) {
    if (!batch.wait(device)) {
      device.isLost = true;
      return false;
    }
    if (!retired.empty())
      batch.forget();
  }
  for (const Download &download : downloads)
    copyOnHost(download.to, download.from, download.bytes, KINA_VK_DOWNLOAD);
  for (Allocation &allocation : retired)
    device.release(allocation);
  downloads.clear();
  retired.clear();
  stagedBytes = 0;
  return true;
}

bool Queue::retire(Allocation &allocation) {
  if (allocation.buffer && !device.checkMemory(retired.add(allocation)))
    return false;
  allocation = {};
  return true;
}

Range Queue::stage(uint64_t bytes) {
  uint64_t most = device.limitAllocation(kMostStagingBytes);
  bytes = bytes < most ? bytes : most;
  if (stagedBytes + bytes > staging.bytes) {
    uint64_t wanted = staging.bytes ? 2 * staging.bytes : kLeastStagingBytes;
    while (wanted < bytes)
      wanted *= 2;
    // What is staged stays in the old memory until the next drain.
    if (staging.bytes < most
            ? !retire(staging) ||
                  !device.allocate(staging, wanted < most ? wanted : most, Memory::Staging)
            : !drain())
      return {};
    stagedBytes = 0;
  }
  Range range = {staging.buffer, stagedBytes, bytes};
  stagedBytes += roundUp(bytes, KINA_VK_ALIGNMENT);
  return range;
}

void Queue::copyOnHost(char *to, const char *from, uint64_t bytes, int row) const {
  int32_t position = profileRow(row);
  int64_t start = position < 0 ? 0 : nanoseconds();
  memcpy(to, from, bytes);
  if (position >= 0)
    device.context->kernels[position].nanoseconds += nanoseconds() - start;
}

bool Queue::upload(const Range &to, const char *from) {
  for (uint64_t done = 0; done < to.bytes;) {
    Range part = stage(to.bytes - done);
    if (!part.buffer)
      return false;
    copyOnHost(staging.mapped + part.offset, from + done, part.bytes, KINA_VK_UPLOAD);
    if (!addCopy({to.buffer, to.offset + done, part.bytes}, part, KINA_VK_UPLOAD))
      return false;
    done += part.bytes;
  }
  return true;
}

bool Queue::download(char *to, const Range &from) {
  for (uint64_t done = 0; done < from.bytes;) {
    Range part = stage(from.bytes - done);
    if (!part.buffer ||
        !addCopy(part, {from.buffer, from.offset + done, part.bytes}, KINA_VK_DOWNLOAD) ||
        !device.checkMemory(downloads.add({to + done, staging.mapped + part.offset, part.bytes})))
      return false;
    done += part.bytes;
  }
  return true;
}

} // namespace kina::rt::vulkan
