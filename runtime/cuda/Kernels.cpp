#include "cuda/Kernels.h"

#include "base/Pages.h"

namespace kina::rt::cuda {
namespace {

using Kind = gpu::Action::Kind;

// Copies on the device are kernels, since a graph of kernels alone is the quickest to launch and to
// update. Each thread copies 16 bytes: at once if they are whole and aligned, else one by one.
constexpr uint64_t kCopyThreads = 256, kCopyBytesPerThread = 16;
constexpr const char *kCopy = R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry kina_kernel(.param .u64 to, .param .u64 from, .param .u64 bytes)
{
  .reg .pred %p;
  .reg .b16 %byte;
  .reg .b32 %r<4>;
  .reg .b64 %to, %from, %left, %offset, %bits;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.param.u64 %left, [bytes];
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mad.lo.u32 %r0, %r0, %r1, %r2;
  mul.wide.u32 %offset, %r0, 16;
  add.s64 %to, %to, %offset;
  add.s64 %from, %from, %offset;
  sub.s64 %left, %left, %offset;
  min.s64 %left, %left, 16;
  setp.le.s64 %p, %left, 0;
  @%p bra DONE;
  or.b64 %bits, %to, %from;
  or.b64 %bits, %bits, %left;
  and.b64 %bits, %bits, 15;
  setp.ne.s64 %p, %bits, 0;
  @%p bra BYTES;
  ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%from];
  st.global.v4.u32 [%to], {%r0, %r1, %r2, %r3};
  bra DONE;
BYTES:
  ld.global.u8 %byte, [%from];
  st.global.u8 [%to], %byte;
  add.s64 %to, %to, 1;
  add.s64 %from, %from, 1;
  sub.s64 %left, %left, 1;
  setp.gt.s64 %p, %left, 0;
  @%p bra BYTES;
DONE:
  ret;
}
)";

// Thread i stores byte i of the eight words, so small scalars need no staging memory to wait for.
#define KINA_CHOOSE_WORD(n)                                                                        \
  "  ld.param.u64 %other, [word" #n "];\n"                                                         \
  "  setp.eq.u32 %p, %which, " #n ";\n"                                                            \
  "  selp.b64 %word, %other, %word, %p;\n"
// clang-format off
constexpr const char *kStore = R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry kina_kernel(.param .u64 to, .param .u64 bytes,
  .param .u64 word0, .param .u64 word1, .param .u64 word2, .param .u64 word3,
  .param .u64 word4, .param .u64 word5, .param .u64 word6, .param .u64 word7)
{
  .reg .pred %p;
  .reg .b16 %byte;
  .reg .b32 %thread, %which, %shift;
  .reg .b64 %to, %bytes, %offset, %word, %other;
  mov.u32 %thread, %tid.x;
  shr.u32 %which, %thread, 3;
  ld.param.u64 %word, [word0];
)" KINA_CHOOSE_WORD(1) KINA_CHOOSE_WORD(2) KINA_CHOOSE_WORD(3) KINA_CHOOSE_WORD(4)
   KINA_CHOOSE_WORD(5) KINA_CHOOSE_WORD(6) KINA_CHOOSE_WORD(7) R"(
  and.b32 %shift, %thread, 7;
  shl.b32 %shift, %shift, 3;
  shr.u64 %word, %word, %shift;
  cvt.u16.u64 %byte, %word;
  cvt.u64.u32 %offset, %thread;
  ld.param.u64 %to, [to];
  ld.param.u64 %bytes, [bytes];
  add.s64 %to, %to, %offset;
  setp.lt.u64 %p, %offset, %bytes;
  @%p st.global.u8 [%to], %byte;
  ret;
}
)";
// clang-format on
#undef KINA_CHOOSE_WORD

CUtensorMapDataType typeOfSize(uint32_t bytes) {
  return bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
         : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
         : bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                      : CU_TENSOR_MAP_DATA_TYPE_UINT64;
}

CUtensorMapSwizzle swizzleOfWidth(uint32_t bytes) {
  return bytes == 0    ? CU_TENSOR_MAP_SWIZZLE_NONE
         : bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
         : bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                       : CU_TENSOR_MAP_SWIZZLE_128B;
}

} // namespace

Kernels::~Kernels() {
  auto unload = [&](const LoadedShader &kernel) {
    if (!kernel.module)
      return;
    Current current(device.native());
    device.driver().cuModuleUnload(kernel.module);
  };
  for (const LoadedShader &kernel : kernels)
    unload(kernel);
  unload(copier);
  unload(storer);
}

bool Kernels::compile(LoadedShader &kernel, const void *ptx, uint32_t sharedBytes,
                      const char *location) {
  if (!device.checkNotCapturing("load a kernel"))
    return false;
  const Loader &driver = device.driver();
  Current current(device.native());
  char log[768] = {};
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, reinterpret_cast<void *>(sizeof(log) - 1)};
  LoadedShader made = {};
  CUresult result = driver.cuModuleLoadDataEx(&made.module, ptx, 2, options, values);
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    return device.fail(KINA_UNAVAILABLE,
                       "%sthe NVIDIA driver, for CUDA %d.%d, is too old for this kernel: %s",
                       location, driver.version / 1000, driver.version % 1000 / 10, log);
  if (result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND)
    return device.fail(KINA_UNAVAILABLE,
                       "the NVIDIA driver lacks its compiler, libnvidia-ptxjitcompiler.so.1");
  if (result != CUDA_SUCCESS && log[0])
    return device.fail(KINA_DEVICE_ERROR, "%sthe NVIDIA driver cannot compile this kernel (%s): %s",
                       location, driver.nameOf(result), log);
  constexpr const char *kAction = "load a kernel";
  if (!device.check(result, kAction))
    return false;
  // More than 48 kB must be asked for.
  if (device.check(driver.cuModuleGetFunction(&made.function, made.module, "kina_kernel"),
                   kAction) &&
      device.check(driver.cuFuncSetAttribute(made.function,
                                             CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                             int(sharedBytes)),
                   kAction))
    kernel = made;
  else
    driver.cuModuleUnload(made.module);
  return kernel.function;
}

bool Kernels::compile(const kina_gpu_launch &launch) {
  const kina_gpu_shader &shader = kina_rt_gpu_program.shaders[launch.shader];
  if (!fits(shader))
    return device.fail(KINA_UNAVAILABLE,
                       "%sthis needs %u bytes of shared memory, but the CUDA device '%s' has %d",
                       launch.location, shader.shared_bytes, device.description.name,
                       device.native().adapter.sharedBytes);
  return device.checkMemory(!kernels.empty() || kernels.grow(kina_rt_gpu_program.shader_count)) &&
         compile(kernels[launch.shader], shader.code, shader.shared_bytes, launch.location);
}

bool Kernels::loadCopies(const gpu::Script &script) {
  for (const gpu::Action &action : script.actions)
    if ((action.kind == Kind::Copy && !copier.function && !compile(copier, kCopy, 0, "")) ||
        (action.kind == Kind::Store && !storer.function && !compile(storer, kStore, 0, "")))
      return false;
  return true;
}

void **Kernels::parameters(size_t count) {
  parameterAddresses.clear();
  void **addresses = parameterAddresses.grow(count);
  device.checkMemory(addresses);
  return addresses;
}

bool Kernels::encode(CUtensorMap &encoded, const kina_gpu_tile_map &map,
                     const kina_gpu_tile_extent &extent, Address base) const {
  // The driver refuses an empty array, from which a kernel has nothing to copy.
  for (uint32_t i = 0; i < map.rank; ++i)
    if (extent.sizes[i] == 0)
      return true;
  constexpr uint32_t kEveryElement[KINA_GPU_TILE_RANK] = {1, 1, 1, 1, 1};
  return device.check(device.driver().cuTensorMapEncodeTiled(
                          &encoded, typeOfSize(map.element_bytes), map.rank,
                          reinterpret_cast<void *>(base + extent.offset), extent.sizes,
                          extent.strides, map.box, kEveryElement, CU_TENSOR_MAP_INTERLEAVE_NONE,
                          swizzleOfWidth(map.swizzle_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                          CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
                      "describe a tensor's tiles");
}

bool Kernels::describeDispatch(const kina_gpu_launch &launch, gpu::DispatchWords &words) {
  const kina_gpu_shader &shader = kina_rt_gpu_program.shaders[launch.shader];
  uint32_t wordCount = shader.parameter_bytes / sizeof(uint32_t);
  void **next = parameters(launch.tile_map_count + shader.binding_count + wordCount);
  tileMapBytes.clear();
  char *room = tileMapBytes.grow((launch.tile_map_count + 1) * sizeof(CUtensorMap));
  if (!next || !device.checkMemory(room))
    return false;
  described = {kernels[launch.shader].function,
               words.count[0],
               words.count[1],
               1,
               shader.group_size,
               1,
               1,
               shader.shared_bytes,
               next};
  auto *maps = reinterpret_cast<CUtensorMap *>(roundUp(uintptr_t(room), sizeof(CUtensorMap)));
  for (uint32_t i = 0; i < launch.tile_map_count; ++i) {
    const kina_gpu_tile_map &map = launch.tile_maps[i];
    if (!encode(maps[i], map, words.tileExtents(launch)[i], words.bindings()[map.binding].address))
      return false;
    *next++ = &maps[i];
  }
  for (uint32_t i = 0; i < shader.binding_count; ++i)
    *next++ = &words.bindings()[i].address;
  for (uint32_t i = 0; i < wordCount; ++i)
    *next++ = &words.parameters(launch)[i];
  return true;
}

const CUDA_KERNEL_NODE_PARAMS_v2 *Kernels::describe(const gpu::Script &script,
                                                    const gpu::Action &action) {
  if (action.launch)
    return describeDispatch(*action.launch, script.wordsOf<gpu::DispatchWords>(action)) ? &described
                                                                                        : nullptr;
  // Each word of a copy or a store is a parameter.
  bool isCopy = action.kind == Kind::Copy;
  size_t count = (isCopy ? sizeof(gpu::CopyWords) : sizeof(gpu::StoreWords)) / sizeof(uint64_t);
  void **addresses = parameters(count);
  if (!addresses)
    return nullptr;
  for (size_t i = 0; i < count; ++i)
    addresses[i] = &script.words[action.firstWord + i];
  described = {storer.function, 1, 1, 1, gpu::StoreWords::kMostBytes, 1, 1, 0, addresses};
  if (isCopy) {
    constexpr uint64_t kGroupBytes = kCopyThreads * kCopyBytesPerThread;
    uint64_t bytes = script.wordsOf<gpu::CopyWords>(action).bytes;
    described.func = copier.function;
    described.gridDimX = unsigned(roundUp(bytes, kGroupBytes) / kGroupBytes);
    described.blockDimX = kCopyThreads;
  }
  return &described;
}

} // namespace kina::rt::cuda
