// What kernels may assume of a GPU. A library is compiled without seeing its device, so these are
// limits that every desktop GPU meets; the runtime checks each shader against the real ones.
#pragma once

#include <cstdint>

namespace kina {

struct GpuTarget {
  /// The most invocations in a workgroup.
  int64_t groupSize = 256;
  /// The most shared memory for a workgroup.
  int64_t sharedBytes = 32 << 10;
  /// The most storage buffers for a shader.
  int64_t bindings = 31;
  /// Vulkan's guaranteed size of push constants, in 32-bit words.
  int64_t pushConstantWords = 32;
  /// The most workgroups along one axis of a dispatch.
  int64_t groupsPerAxis = 65535;
  /// How many workgroups keep a large GPU busy: two or more for each of its cores.
  int64_t busyGroups = 256;
};

} // namespace kina
