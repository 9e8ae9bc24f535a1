// The tables by which a library describes its shaders and buffers to the GPU runtime.
#pragma once

#include "codegen/host/Offload.h"
#include "codegen/kernel/gpu/Shader.h"
#include "kina/generated_gpu.h"

namespace kina::gpu {

/// Numbers the buffers of all of a library's functions. Those that are one piece of memory get one
/// number, as a constant does in its entry's initialiser and in the entry.
class BufferTable {
public:
  int32_t numberOf(const Buffer &buffer, const cpu::HostFunction &function);
  /// Memory of a single launch, which the next launch's takes over.
  int32_t temporary(unsigned position);
  int32_t parameters();

  ArrayRef<kina_gpu_buffer> buffers() const { return described; }

private:
  enum class Space {
    Argument,
    Result,
    Constant,
    Literal,
    Lent,
    Arena,
    Slot,
    Temporary,
    Parameters
  };

  int32_t find(Space space, const void *owner, int64_t position, int64_t bytes);

  std::map<std::tuple<Space, const void *, int64_t, int64_t>, int32_t> numbers;
  std::vector<kina_gpu_buffer> described;
};

/// Of records whose fields are all of type `Field`.
template <typename Field, typename Record>
llvm::Constant *tableOf(cpu::Library &library, ArrayRef<Record> records) {
  ArrayRef fields(reinterpret_cast<const Field *>(records.data()),
                  records.size() * sizeof(Record) / sizeof(Field));
  return library.global(llvm::ConstantDataArray::get(library.module.getContext(), fields));
}

llvm::Constant *describeLaunch(cpu::Library &library, const Dispatch &dispatch,
                               ArrayRef<kina_gpu_binding> bindings, Location location,
                               int32_t profile);

/// Defines `kina_rt_gpu_program`, and adds the runtime's own rows to a profile.
void describeProgram(cpu::Library &library, const ShaderLibrary &shaders,
                     const BufferTable &buffers);

} // namespace kina::gpu
