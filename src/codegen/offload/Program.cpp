// The records here follow kina/generated_gpu.h field by field.
#include "codegen/offload/Program.h"

namespace kina::gpu {

int32_t BufferTable::find(Space space, const void *owner, int64_t position, int64_t bytes) {
  auto [found, isNew] = numbers.try_emplace({space, owner, position, bytes}, described.size());
  if (isNew)
    described.push_back({space == Space::Arena ? position : -1, bytes});
  return found->second;
}

int32_t BufferTable::temporary(unsigned position) {
  return find(Space::Temporary, nullptr, position, KINA_DYNAMIC);
}

int32_t BufferTable::parameters() { return find(Space::Parameters, nullptr, 0, KINA_DYNAMIC); }

int32_t BufferTable::numberOf(const Buffer &buffer, const cpu::HostFunction &function) {
  func::FuncOp entry = function.entry.function, source = function.source;
  int64_t declared = function.entry.signature->arguments.size();
  switch (buffer.kind) {
  case Buffer::Kind::Argument: {
    RankedTensorType type = tensorTypeOf(entry.getArgument(buffer.place));
    int64_t bytes = type.hasStaticShape() ? staticBytes(type) : KINA_DYNAMIC;
    return buffer.place < declared ? find(Space::Argument, entry, buffer.place, bytes)
                                   : find(Space::Constant, entry, buffer.place - declared, bytes);
  }
  case Buffer::Kind::Result:
    return find(source == entry ? Space::Result : Space::Constant, entry, buffer.place,
                buffer.bytes);
  case Buffer::Kind::Literal:
    return find(Space::Literal, buffer.literal.getAsOpaquePointer(), 0,
                staticBytes(cast<RankedTensorType>(buffer.literal.getType())));
  case Buffer::Kind::Lent:
    return find(Space::Lent, source, int64_t(&buffer), KINA_DYNAMIC);
  case Buffer::Kind::Arena:
    return find(Space::Arena, nullptr, buffer.place, buffer.bytes);
  case Buffer::Kind::Slot:
    return find(Space::Slot, nullptr, buffer.place, KINA_DYNAMIC);
  case Buffer::Kind::Row:
  case Buffer::Kind::Private:
    break;
  }
  llvm_unreachable("a thread's scratch memory never leaves its kernel");
}

llvm::Constant *describeLaunch(cpu::Library &library, const Dispatch &dispatch,
                               ArrayRef<kina_gpu_binding> bindings, Location location,
                               int32_t profile) {
  llvm::IRBuilder<> b(library.module.getContext());
  auto maps = llvm::map_to_vector(dispatch.tileMaps, [](const TileMap &map) {
    kina_gpu_tile_map described = {map.binding, map.elementBytes, map.swizzleBytes,
                                   uint32_t(map.sizes.size())};
    llvm::copy(map.box, described.box);
    return described;
  });
  return library.global(
      llvm::ConstantStruct::getAnon({tableOf<int32_t>(library, bindings),
                                     maps.empty() ? llvm::ConstantPointerNull::get(b.getPtrTy())
                                                  : tableOf<int32_t>(library, ArrayRef(maps)),
                                     library.textAt(location, ""), b.getInt32(dispatch.shader),
                                     b.getInt32(profile), b.getInt32(maps.size())}));
}

static llvm::Constant *describeShader(cpu::Library &library, const Shader &shader) {
  static_assert(int(MatrixUnit::Element::S32) == KINA_GPU_S32);
  llvm::IRBuilder<> b(library.module.getContext());
  auto *code = cast<llvm::GlobalVariable>(library.text(shader.code));
  code->setAlignment(llvm::Align(alignof(uint32_t)));
  SmallVector<llvm::Constant *> fields = {code};
  MatrixUnit unit = shader.matrixUnit.value_or(MatrixUnit());
  for (uint32_t field :
       {uint32_t(shader.code.size()), shader.bindingCount,
        uint32_t(shader.parameterWords * sizeof(uint32_t)), shader.sharedBytes, shader.groupSize,
        uint32_t(shader.waitsForEarlier), unit.rows, unit.columns, unit.depth,
        uint32_t(unit.factor), uint32_t(unit.sum), unit.subgroupSize})
    fields.push_back(b.getInt32(field));
  return llvm::ConstantStruct::getAnon(fields);
}

/// The library's flag for an API, and the runtime's table of functions for it.
static std::pair<uint32_t, const char *> runtimeOf(GpuApi api) {
  switch (api) {
  case GpuApi::Vulkan:
    return {KINA_LIBRARY_USES_VULKAN, "kina_rt_vulkan_api"};
  case GpuApi::Cuda:
    return {KINA_LIBRARY_USES_CUDA, "kina_rt_cuda_api"};
  }
  llvm_unreachable("every API has a case");
}

void describeProgram(cpu::Library &library, const ShaderLibrary &shaders,
                     const BufferTable &buffers) {
  llvm::IRBuilder<> b(library.module.getContext());
  int64_t profile = library.options.profile ? int64_t(library.profiles.size()) : -1;
  if (library.options.profile)
    for (const char *row : {"upload", "download", "copy on the device", "submit"})
      library.profiles.push_back({row});

  // A struct of records has the layout of an array of them.
  auto described = llvm::map_to_vector(
      shaders.shaders(), [&](const Shader &shader) { return describeShader(library, shader); });
  auto [flag, functions] = runtimeOf(shaders.gpu().api);
  library.flags |= flag;
  llvm::Constant *program = llvm::ConstantStruct::getAnon(
      {library.module.getOrInsertGlobal(functions, b.getInt8Ty()),
       library.global(llvm::ConstantStruct::getAnon(b.getContext(), described)),
       tableOf<int64_t>(library, buffers.buffers()), b.getInt64(described.size()),
       b.getInt64(buffers.buffers().size()), b.getInt64(profile),
       b.getInt64(shaders.gpu().computeCapability)});
  library.defineForRuntime("kina_rt_gpu_program", program);
}

} // namespace kina::gpu
