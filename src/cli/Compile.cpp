// `kina compile`.
#include "cli/Commands.h"
#include "cli/Program.h"
#include "driver/Export.h"
#include "driver/Models.h"
#include "support/OutputFiles.h"

namespace kina::cli {

static llvm::Error writeText(llvm::Expected<std::string> text, StringRef path) {
  if (!text)
    return text.takeError();
  if (path != "-")
    return replaceFiles(NewFile(path.str(), *text));
  fwrite(text->data(), 1, text->size(), stdout);
  return llvm::Error::success();
}

/// A file holds one shader, so they go to NAME.spv, NAME.1.spv and so on.
static llvm::Error writeShaders(Compilation &compilation, const CpuTarget &target, StringRef name) {
  llvm::Expected<std::vector<std::string>> shaders = compilation.emitShaders(target);
  if (!shaders)
    return shaders.takeError();
  std::vector<NewFile> files;
  for (auto [number, shader] : llvm::enumerate(*shaders))
    files.emplace_back(name.str() + (number == 0 ? "" : "." + std::to_string(number)) + ".spv",
                       shader);
  return replaceFiles(files);
}

static llvm::Error emit(llvm::MemoryBufferRef source, const Flags &flags, StringRef path) {
  if (StringRef(flags.options.cpu).contains(','))
    return llvm::createStringError("--emit shows the code for one processor, but --cpu names more");
  llvm::Expected<CpuTarget> target = CpuTarget::create(flags.options.cpu, flags.options.triple);
  if (!target)
    return target.takeError();
  if (llvm::Error error = path == "-" ? llvm::Error::success() : checkWritable(path.str()))
    return error;
  Compilation compilation(source, flags.options, flags.settings);
  if (flags.emit == TextFormat::Tosa)
    return writeText(compilation.emitTosa(flags.parameterPaths), path);
  if (llvm::Error error = compilation.lowerToCore())
    return error;
  llvm::Error error = flags.emit == TextFormat::SpirV && path.consume_back(".spv")
                          ? writeShaders(compilation, *target, path)
                          : writeText(compilation.emitText(*flags.emit, *target), path);
  warn(compilation.takeWarnings());
  return error;
}

static llvm::Error writeLibrary(llvm::MemoryBufferRef source, const Flags &flags) {
  llvm::Expected<std::string> warnings =
      exportLibrary(source, flags.options, flags.settings, flags.outputPath, flags.libraryName);
  if (!warnings)
    return warnings.takeError();
  warn(*warnings);
  return llvm::Error::success();
}

/// For a program that loads it at once, and so has no use for a header.
static llvm::Error pipeLibrary(llvm::MemoryBufferRef source, const Flags &flags) {
  llvm::Expected<CompiledProgram> program =
      buildProgram(source, flags.options, flags.settings, CacheUse::ReadAndWrite);
  if (!program)
    return program.takeError();
  warn(program->warnings);
  fwrite(program->library.data(), 1, program->library.size(), stdout);
  return llvm::Error::success();
}

static llvm::Error writeWeights(const Flags &flags) {
  if (!StringRef(flags.outputPath).ends_with(".safetensors"))
    return llvm::make_error<UsageError>("--emit=weights needs -o NAME.safetensors");
  auto source = readSource(flags.file);
  if (!source)
    return source.takeError();
  if (!isOnnxSource(**source))
    return llvm::createStringError("--emit=weights takes an ONNX model");
  llvm::Expected<Weights> weights = weightsOf(**source);
  if (!weights)
    return weights.takeError();
  return replaceFiles(NewFile(flags.outputPath, weights->names, weights->values));
}

llvm::Error compile(const Flags &flags) {
  if (flags.emitsWeights)
    return writeWeights(flags);
  StringRef path = flags.outputPath.empty() ? StringRef("-") : flags.outputPath;
  bool isPiped = flags.outputPath == "-" && !llvm::outs().is_displayed();
  if (!flags.emit && !isPiped && !libraryKindOf(path))
    return llvm::make_error<UsageError>("compile needs -o NAME.so, -o NAME.a, or --emit=FORMAT");
  if (flags.executor != Executor::Native && flags.emit != TextFormat::Core)
    return llvm::createStringError("--target=ref has nothing to compile but --emit=core");
  auto source = readSource(flags.file);
  if (!source)
    return source.takeError();
  if (isLibrary(**source))
    return llvm::createStringError("'" + flags.file + "' is already compiled");

  if (flags.emit)
    return emit(**source, flags, path);
  return isPiped ? pipeLibrary(**source, flags) : writeLibrary(**source, flags);
}

} // namespace kina::cli
