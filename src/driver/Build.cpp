#include "driver/Build.h"

#include "driver/Compilation.h"

namespace kina {

llvm::Expected<CompiledProgram> buildProgram(llvm::MemoryBufferRef source,
                                             const CompileOptions &options,
                                             const CompilerSettings &settings, CacheUse cacheUse) {
  llvm::Expected<std::vector<CpuTarget>> targets = cpuTargetsOf(options);
  if (!targets)
    return targets.takeError();
  std::optional<CacheSlot> slot;
  if (cacheUse == CacheUse::ReadAndWrite && !settings.observesCompiler())
    slot.emplace(source, options, *targets);
  if (std::optional<CompiledProgram> cached = slot ? slot->read() : std::nullopt)
    return std::move(*cached);

  Compilation compilation(source, options, settings);
  if (llvm::Error error = compilation.lowerToCore())
    return error;
  llvm::Expected<std::string> library = compilation.emitLibrary(*targets);
  if (!library)
    return library.takeError();
  CompiledProgram program{std::move(*library), compilation.entryPlace(),
                          compilation.takeWarnings()};
  if (slot && compilation.isCacheable())
    if (llvm::Error error = slot->write(
            program, ArrayRef<llvm::MemoryBufferRef>(compilation.sourceFiles()).drop_front()))
      program.warnings += "warning: " + toString(std::move(error)) + "\n";
  return program;
}

} // namespace kina
