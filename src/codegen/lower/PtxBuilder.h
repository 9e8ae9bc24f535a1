// LLVM IR for the NVPTX back end.
#pragma once

#include "codegen/kernel/gpu/ShaderCode.h"
#include "codegen/lower/LlvmArithmetic.h"

namespace kina::gpu {

/// Optimises the module, and gives its PTX.
std::string compileToPtx(llvm::Module &module, const GpuTarget &target);

} // namespace kina::gpu
