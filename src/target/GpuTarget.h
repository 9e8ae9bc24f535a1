// What kernels may assume of a GPU. A library is compiled without seeing its device, so these are
// limits that every device of a kind meets; the runtime checks each shader against the real ones.
#pragma once

#include "target/Arithmetic.h"
#include "target/Precision.h"

#include "llvm/Support/Error.h"

#include <cstdint>

namespace kina {

enum class GpuApi { Vulkan, Cuda };

/// How a shader reaches the units that multiply small matrices.
enum class MatrixUnits {
  /// Through opaque matrices, in shapes that only the device knows. It may have none.
  Cooperative,
  /// Through instructions whose shapes, and whose elements in each lane, are fixed.
  TensorCores,
};

struct GpuTarget : Arithmetic {
  /// `name` is one of `--gpu`'s. Empty gives the kind that most devices of `api` can run.
  static llvm::Expected<GpuTarget> create(GpuApi api, llvm::StringRef name, Precision precision);

  GpuApi api = GpuApi::Vulkan;
  /// For CUDA: 80 for sm_80, which newer devices also run, or 90 for sm_90a, which they do not.
  int computeCapability = 0;
  Precision precision = Precision::Exact;

  bool overlaysSharedArrays = false;
  /// Consecutive invocations form subgroups of this size; 0 where only the device knows.
  int64_t subgroupSize = 0;
  MatrixUnits matrixUnits = MatrixUnits::Cooperative;
  /// Whether those units run in the background, for a squad at a time.
  bool multipliesAsynchronously = false;
  /// Whether one instruction copies a whole slab to shared memory.
  bool copiesSlabs = false;
  /// Whether a dispatch may start before the last one ends, and so must wait for its results.
  bool overlapsDispatches = false;
  bool mayLackDoubles = true;
  /// The most invocations in a workgroup.
  int64_t groupSize = 256;
  /// The most shared memory for a workgroup.
  int64_t sharedBytes = 32 << 10;
  /// The most buffers for a shader.
  int64_t bindings = 31;
  /// How many 32-bit words of parameters a dispatch can pass without a buffer.
  int64_t parameterWords = 32;
  /// The most workgroups along one axis of a dispatch.
  int64_t groupsPerAxis = 65535;
  /// How many workgroups keep a large GPU busy: two or more for each of its cores.
  int64_t busyGroups = 256;
};

} // namespace kina
