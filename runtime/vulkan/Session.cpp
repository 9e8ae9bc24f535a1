// The calls of generated code, which keep each buffer's two copies in step.
#include "library/State.h"
#include "vulkan/Heap.h"

using namespace kina::rt;
using namespace kina::rt::vulkan;

namespace {

struct Mirror {
  char *host;
  uint64_t bytes;
  /// Zero is a buffer whose contents are on the host. Undefined contents count as being on both
  /// sides.
  bool isHostStale;
  bool isOnDevice;
};

/// Every device takes this many workgroups along an axis.
constexpr int64_t kGroupsPerAxis = 65535;
/// After this many iterations in all, lavapipe leaves a shader's loops without any error.
constexpr int64_t kLavapipeLoopSteps = 65535;

} // namespace

struct kina_vk_session {
  ~kina_vk_session() { device.waitUntilIdle(); }

  bool begin(kina_context *context);
  void dispatch(const kina_vk_launch &launch, const void *parameters, int64_t groups,
                int64_t loopSteps);
  void copy(int32_t to, int32_t from, bool prefersDevice);
  void fetch(int32_t buffer);
  /// The device's copy, brought up to date.
  Range send(int32_t buffer);

  Device device;
  Pipelines pipelines{device};
  Queue queue{device};
  Heap heap{device, queue};
  List<Mirror> mirrors;
  /// Of the dispatch being added; kept only for its memory.
  List<Use> uses;
};

bool kina_vk_session::begin(kina_context *context) {
  if (!device.isOpen() && !device.open(context))
    return false;
  // The memory that a failed call was downloading into may be gone.
  if (device.isLost || queue.hasDownloads())
    return device.fail(KINA_DEVICE_ERROR,
                       "the Vulkan device '%s' has lost this context's work; create another",
                       device.name());
  if (mirrors.empty() && !device.checkMemory(mirrors.grow(kina_rt_vk_program.buffer_count)))
    return false;
  // A call that failed a check may have left work behind, uploads of constants among it.
  return queue.drain();
}

Range kina_vk_session::send(int32_t buffer) {
  Mirror &mirror = mirrors[buffer];
  Range range = heap.place(buffer, mirror.bytes);
  if (!range.buffer || (!mirror.isOnDevice && !queue.upload(range, mirror.host)))
    return {};
  mirror.isOnDevice = true;
  return range;
}

void kina_vk_session::fetch(int32_t buffer) {
  Mirror &mirror = mirrors[buffer];
  if (!mirror.isHostStale)
    return;
  Range range = heap.place(buffer, mirror.bytes);
  if (range.buffer && queue.download(mirror.host, range))
    mirror.isHostStale = false;
}

void kina_vk_session::dispatch(const kina_vk_launch &launch, const void *parameters, int64_t groups,
                               int64_t loopSteps) {
  const kina_vk_shader &shader = kina_rt_vk_program.shaders[launch.shader];
  const Pipeline *pipeline = pipelines.get(launch);
  int64_t rows = (groups + kGroupsPerAxis - 1) / kGroupsPerAxis;
  bool isLavapipe = device.adapter->properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
  uses.clear();
  if (!pipeline ||
      !pipelines.checkLimit(launch, "maxComputeWorkGroupCount", rows,
                            device.limits().maxComputeWorkGroupCount[1]) ||
      (isLavapipe && !pipelines.checkLimit(launch, "loop limit", loopSteps, kLavapipeLoopSteps)) ||
      !device.checkMemory(uses.grow(shader.binding_count)))
    return;
  for (int64_t i = 0; i < shader.binding_count; ++i) {
    const kina_vk_binding &binding = launch.bindings[i];
    uint64_t bytes = Heap::paddedSize(mirrors[binding.buffer].bytes);
    if (!pipelines.checkLimit(launch, "maxStorageBufferRange", bytes,
                              device.limits().maxStorageBufferRange))
      return;
    Range range = send(binding.buffer);
    if (!range.buffer)
      return;
    uses[i] = {{range.buffer, range.offset, bytes}, binding.is_written != 0};
  }
  Command command = {pipeline,
                     {uint32_t((groups + rows - 1) / rows), uint32_t(rows), 1},
                     uint32_t(shader.binding_count),
                     uint32_t(shader.parameter_bytes),
                     launch.profile};
  if (queue.add(command, uses.begin(), parameters))
    for (int64_t i = 0; i < shader.binding_count; ++i)
      mirrors[launch.bindings[i].buffer].isHostStale |= launch.bindings[i].is_written != 0;
}

void kina_vk_session::copy(int32_t to, int32_t from, bool prefersDevice) {
  Mirror &target = mirrors[to];
  const Mirror &source = mirrors[from];
  if (target.bytes == 0)
    return;
  bool isOnDevice = source.isHostStale || (source.isOnDevice && prefersDevice);
  if (isOnDevice) {
    Range read = heap.place(from, target.bytes), written = heap.place(to, target.bytes);
    if (!read.buffer || !written.buffer || !queue.copy(written, read))
      return;
  } else {
    memcpy(target.host, source.host, target.bytes);
  }
  target.isHostStale = target.isOnDevice = isOnDevice;
}

kina_vk_session *kina_rt_vk_begin(kina_context *context) {
  auto *session = stateOf<kina_vk_session>(context);
  return session && session->begin(context) ? session : nullptr;
}

void kina_rt_vk_define(kina_vk_session *session, int32_t buffer, void *host, int64_t bytes,
                       int32_t contents) {
  Mirror &mirror = session->mirrors[buffer];
  mirror.host = static_cast<char *>(host);
  mirror.bytes = bytes;
  if (contents != KINA_VK_UNCHANGED) {
    mirror.isHostStale = false;
    mirror.isOnDevice = contents == KINA_VK_UNDEFINED;
  }
}

void kina_rt_vk_dispatch(kina_vk_session *session, const kina_vk_launch *launch,
                         const void *parameters, int64_t groups, int64_t loopSteps) {
  if (!session->device.hasFailed() && groups > 0)
    session->dispatch(*launch, parameters, groups, loopSteps);
}

void kina_rt_vk_copy(kina_vk_session *session, int32_t to, int32_t from, int32_t prefersDevice) {
  if (!session->device.hasFailed())
    session->copy(to, from, prefersDevice != 0);
}

void kina_rt_vk_fetch(kina_vk_session *session, int32_t buffer) {
  if (!session->device.hasFailed())
    session->fetch(buffer);
}

int32_t kina_rt_vk_acquire(kina_vk_session *session, int32_t buffer, int32_t willWrite) {
  kina_rt_vk_fetch(session, buffer);
  if (session->queue.hasDownloads())
    kina_rt_vk_finish(session);
  if (willWrite)
    session->mirrors[buffer].isOnDevice = false;
  return session->device.context->status;
}

int32_t kina_rt_vk_finish(kina_vk_session *session) {
  if (!session->device.hasFailed())
    session->queue.drain();
  return session->device.context->status;
}
