#include "codegen/lower/Serialize.h"

#include "codegen/kernel/gpu/Shader.h"

#include "mlir/Dialect/SPIRV/IR/SPIRVOps.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Target/SPIRV/Deserialization.h"
#include "mlir/Target/SPIRV/Serialization.h"

namespace kina::gpu {

std::string serialize(Operation *module) {
  SmallVector<uint32_t, 0> words;
  if (failed(verify(module)) || failed(spirv::serialize(cast<spirv::ModuleOp>(module), words)))
    return {};
  return {reinterpret_cast<const char *>(words.data()), words.size_in_bytes()};
}

std::string disassemble(const Shader &shader, MLIRContext *context) {
  std::vector<uint32_t> words(shader.code.size() / sizeof(uint32_t));
  memcpy(words.data(), shader.code.data(), shader.code.size());
  std::string text;
  llvm::raw_string_ostream out(text);
  if (OwningOpRef<spirv::ModuleOp> module = spirv::deserialize(words, context))
    module->print(out);
  return text;
}

} // namespace kina::gpu
