// Optimised IR to SPIR-V, and to the native code that runs it.
#pragma once

#include "codegen/cpu/Codegen.h"
#include "target/GpuTarget.h"

namespace kina::vulkan {

/// Like `cpu::generateCode`, for a module that has been optimised for a GPU.
FailureOr<std::vector<std::string>> generateCode(ModuleOp module, ArrayRef<Signature> entries,
                                                 const CpuTarget &host, const GpuTarget &device,
                                                 const cpu::CodegenOptions &options);

enum class ShaderFormat { Binary, Mlir };

/// Only the program's shaders.
FailureOr<std::vector<std::string>> generateShaders(ShaderFormat format, ModuleOp module,
                                                    ArrayRef<Signature> entries,
                                                    const CpuTarget &host, const GpuTarget &device,
                                                    const cpu::CodegenOptions &options);

} // namespace kina::vulkan
