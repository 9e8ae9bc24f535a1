// A kernel's instructions, to the code that a driver takes. `Shader` says how each is called.
#pragma once

#include "codegen/kernel/gpu/ShaderCode.h"

namespace kina::gpu {

/// Each gives nothing if the result is not valid.
std::string lowerToSpirv(const KernelCode &kernel);
std::string lowerToPtx(const KernelCode &kernel, const GpuTarget &target);

inline std::string lower(const KernelCode &kernel, const GpuTarget &target) {
  switch (target.api) {
  case GpuApi::Vulkan:
    return lowerToSpirv(kernel);
  case GpuApi::Cuda:
    return lowerToPtx(kernel, target);
  }
  llvm_unreachable("every API has a case");
}

} // namespace kina::gpu
