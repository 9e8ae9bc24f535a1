// The library's kernels, which the driver compiles from PTX at their first use, and the runtime's
// own, for copies.
#pragma once

#include "cuda/Device.h"

namespace kina::rt::cuda {

class Kernels {
public:
  explicit Kernels(Device &device) : device(device) {}
  ~Kernels();

  bool fits(const kina_gpu_shader &shader) const {
    return shader.shared_bytes <= uint32_t(device.native().adapter.sharedBytes);
  }
  bool load(const kina_gpu_launch &launch) {
    return (!kernels.empty() && kernels[launch.shader].function) || compile(launch);
  }
  /// Loads what the script's copies need.
  bool loadCopies(const gpu::Script &script);

  /// Whether the action is a kernel, rather than a transfer over the bus.
  static bool runs(const gpu::Action &action) {
    return action.kind != gpu::Action::Kind::Upload && action.kind != gpu::Action::Kind::Download;
  }
  /// The launch of such an action, which lasts until the next is described. Null on failure.
  const CUDA_KERNEL_NODE_PARAMS_v2 *describe(const gpu::Script &script, const gpu::Action &action);

private:
  struct LoadedShader {
    CUmodule module;
    CUfunction function;
  };

  bool compile(const kina_gpu_launch &launch);
  bool compile(LoadedShader &kernel, const void *ptx, uint32_t sharedBytes, const char *location);
  bool describeDispatch(const kina_gpu_launch &launch, gpu::DispatchWords &words);
  bool encode(CUtensorMap &encoded, const kina_gpu_tile_map &map,
              const kina_gpu_tile_extent &extent, Address base) const;
  /// Room for the addresses of a launch's parameters.
  void **parameters(size_t count);

  Device &device;
  List<LoadedShader> kernels;
  LoadedShader copier = {}, storer = {};

  CUDA_KERNEL_NODE_PARAMS_v2 described = {};
  List<void *> parameterAddresses;
  List<char> tileMapBytes;
};

} // namespace kina::rt::cuda
