// The host code that runs a program's kernels on a GPU.
#pragma once

#include "codegen/host/Offload.h"
#include "codegen/kernel/gpu/Shader.h"

namespace kina::gpu {

/// Its code calls the functions of `kina/generated_gpu.h`.
std::unique_ptr<cpu::Offload> createOffload(ShaderLibrary &shaders);

} // namespace kina::gpu
