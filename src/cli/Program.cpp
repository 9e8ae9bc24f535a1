#include "cli/Program.h"

#include "cli/Progress.h"
#include "driver/Entries.h"
#include "support/Source.h"

#include <chrono>
#include <malloc.h>

namespace kina::cli {

llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>> readSource(const std::string &path) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (file && isLibrary(**file))
    return std::move(*file);
  return decodeSource(path, std::move(file));
}

bool isLibrary(llvm::MemoryBufferRef file) { return file.getBuffer().starts_with("\177ELF"); }

llvm::Error Program::error(const Twine &message) const {
  return llvm::make_error<Diagnosed>((place + ": error: " + message + "\n").str());
}

static llvm::Error loadReference(Program &program, const Flags &flags) {
  program.reference = std::make_unique<Compilation>(*program.source, flags.options, flags.settings);
  if (llvm::Error error = program.reference->lowerToCore())
    return error;
  program.signature = program.reference->signatures().front();
  program.place = program.reference->entryPlace();
  if (!program.library)
    warn(program.reference->takeWarnings());
  return llvm::Error::success();
}

static std::optional<GpuApi> apiOf(const Library &library) {
  uint32_t flags = library.interface().flags;
  if (flags & KINA_LIBRARY_USES_CUDA)
    return GpuApi::Cuda;
  return flags & KINA_LIBRARY_USES_VULKAN ? std::optional(GpuApi::Vulkan) : std::nullopt;
}

static llvm::Error loadCompiled(Program &program, const Flags &flags) {
  const CompileOptions &options = flags.options;
  if (flags.executor != Executor::Native || flags.verify || !options.gradients.empty() ||
      !options.dimensions.empty() || !options.cpu.empty() || !options.triple.empty() ||
      !options.reuseMemory || options.precision != Precision::Exact ||
      options.quantization != Quantization::None || !options.ignoredTensors.empty())
    return program.error(
        "this is a compiled library; --target=ref, --verify, --grad, --dim, --cpu, "
        "--triple, --precision, --quantize, --ignore-tensors and --no-memory-reuse need the "
        "source");
  if (llvm::Error error = (flags.file == "-" ? Library::fromBytes(program.source->getBuffer())
                                             : Library::open(flags.file))
                              .moveInto(program.library))
    return program.error(toString(std::move(error)));
  if (options.api && apiOf(*program.library) != options.api)
    return program.error(Twine("the library was not compiled with --target=") +
                         (options.api == GpuApi::Cuda ? "cuda" : "vulkan"));
  if (flags.device != 0 && !apiOf(*program.library))
    return program.error("the library was not compiled with --target=vulkan or --target=cuda");
  ArrayRef<Signature> entries = program.library->signatures();
  auto names = llvm::map_to_vector(entries, [](const Signature &entry) { return entry.name; });
  if (llvm::Error error = chooseEntry(names, options.function).moveInto(program.entry))
    return program.error(toString(std::move(error)));
  program.signature = entries[program.entry];
  for (unsigned position : options.constants)
    if (position >= program.signature.arguments.size() ||
        !(program.signature.arguments[position].isConstant ||
          program.signature.arguments[position].isState))
      return program.error("the library was not compiled with --constant=" + Twine(position));
  return llvm::Error::success();
}

static llvm::Error loadNative(Program &program, const Flags &flags, CacheUse cacheUse) {
  if (!flags.options.triple.empty())
    if (llvm::Error error = checkRunsHere(llvm::Triple(flags.options.triple)))
      return error;
  llvm::Expected<CompiledProgram> compiled =
      buildProgram(*program.source, flags.options, flags.settings, cacheUse);
  if (!compiled)
    return compiled.takeError();
  warn(compiled->warnings);
  if (llvm::Error error = Library::fromBytes(compiled->library).moveInto(program.library))
    return error;
  if (flags.device != 0 && !apiOf(*program.library))
    return program.error(
        "--device needs --target=vulkan or cuda, or a program with @device tensors");
  program.signature = program.library->signatures().front();
  program.place = compiled->entryPlace;
  return llvm::Error::success();
}

llvm::Expected<Program> Program::load(const Flags &flags, CacheUse cacheUse) {
  auto start = std::chrono::steady_clock::now();
  Program program;
  if (llvm::Error error = readSource(flags.file).moveInto(program.source))
    return error;
  program.place = program.source->getBufferIdentifier();
  if (llvm::Error error = isLibrary(*program.source) ? loadCompiled(program, flags)
                          : flags.executor == Executor::Native
                              ? loadNative(program, flags, cacheUse)
                              : loadReference(program, flags))
    return error;
  program.compileMilliseconds =
      std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  if (flags.verify && !program.reference)
    if (llvm::Error error = loadReference(program, flags))
      return error;
  if (llvm::Error error = weightsOf(*program.source).moveInto(program.weights))
    return error;
  if (program.place.empty())
    program.place = program.source->getBufferIdentifier();
  if (!program.reference)
    program.source.reset();
  showProgress("reading the arguments");
  malloc_trim(0); // The compiler's heap would otherwise stay resident beside the weights.
  return program;
}

} // namespace kina::cli
