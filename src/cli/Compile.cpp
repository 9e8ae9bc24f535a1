// `kina compile` and `kina check`.
#include "cli/Commands.h"
#include "cli/Program.h"
#include "driver/Export.h"
#include "support/TensorFiles.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BuryPointer.h"

namespace kina::cli {

/// Unless a flag names a function or is about the arguments of one, every public
/// function is an entry.
static CompileOptions withAllEntries(CompileOptions options) {
  options.allowManyEntries =
      options.constants.empty() && options.constantNames.empty() && options.gradients.empty();
  return options;
}

static llvm::Error writeText(llvm::Expected<std::string> text, StringRef path) {
  if (!text)
    return text.takeError();
  if (path != "-")
    return replaceFile(path.str(), StringRef(*text));
  fwrite(text->data(), 1, text->size(), stdout);
  return llvm::Error::success();
}

/// A file holds one shader, so they go to NAME.spv, NAME.1.spv and so on.
static llvm::Error writeShaders(Compilation &compilation, const CpuTarget &target, StringRef name) {
  llvm::Expected<std::vector<std::string>> shaders = compilation.emitShaders(target);
  if (!shaders)
    return shaders.takeError();
  for (auto [number, shader] : llvm::enumerate(*shaders)) {
    std::string path = name.str() + (number == 0 ? "" : "." + std::to_string(number)) + ".spv";
    if (llvm::Error error = replaceFile(path, StringRef(shader)))
      return error;
  }
  return llvm::Error::success();
}

static llvm::Error emit(llvm::MemoryBufferRef source, const Flags &flags, StringRef path) {
  llvm::Expected<CpuTarget> target = CpuTarget::create(flags.options.cpu, flags.options.triple);
  if (!target)
    return target.takeError();
  Compilation compilation(source, withAllEntries(flags.options), flags.settings);
  if (flags.emit == TextFormat::Tosa)
    return writeText(compilation.emitTosa(flags.parametersPath), path);
  if (llvm::Error error = compilation.lowerToCore())
    return error;
  llvm::Error error = flags.emit == TextFormat::SpirV && path.consume_back(".spv")
                          ? writeShaders(compilation, *target, path)
                          : writeText(compilation.emitText(*flags.emit, *target), path);
  llvm::errs() << compilation.takeWarnings();
  return error;
}

static llvm::Error writeLibrary(llvm::MemoryBufferRef source, const Flags &flags) {
  llvm::Expected<std::string> warnings = exportLibrary(
      source, withAllEntries(flags.options), flags.settings, flags.outputPath, flags.libraryName);
  if (!warnings)
    return warnings.takeError();
  llvm::errs() << *warnings;
  return llvm::Error::success();
}

/// For a program that loads it at once, and so has no use for a header.
static llvm::Error pipeLibrary(llvm::MemoryBufferRef source, const Flags &flags) {
  llvm::Expected<CompiledProgram> program =
      buildProgram(source, withAllEntries(flags.options), flags.settings, CacheUse::ReadAndWrite);
  if (!program)
    return program.takeError();
  llvm::errs() << program->warnings;
  fwrite(program->library.data(), 1, program->library.size(), stdout);
  return llvm::Error::success();
}

llvm::Error compile(const Flags &flags) {
  StringRef path = flags.outputPath.empty() ? StringRef("-") : flags.outputPath;
  bool isPiped = flags.outputPath == "-" && !llvm::outs().is_displayed();
  if (!flags.emit && !isPiped && !libraryKindOf(path))
    return llvm::make_error<UsageError>("compile needs -o NAME.so, -o NAME.a, or --emit=FORMAT");
  if (flags.target != Target::Native && flags.emit != TextFormat::Core)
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

static std::string formatParameters(ArrayRef<Parameter> parameters) {
  SmallVector<std::string> items;
  for (auto [position, parameter] : llvm::enumerate(parameters))
    items.push_back((parameter.name == std::to_string(position) ? "" : parameter.name + ": ") +
                    (parameter.isConstant ? "constant " : "") + spelling(parameter.type));
  return "(" + llvm::join(items, ", ") + ")";
}

static void printEntry(const Signature &entry, StringRef sourceType = {}) {
  std::string type = sourceType.empty() ? formatParameters(entry.arguments) + " -> " +
                                              formatParameters(entry.results)
                                        : sourceType.str();
  printf("@%s: %s\n", entry.name.c_str(), type.c_str());
}

llvm::Error check(const Flags &flags) {
  auto source = readSource(flags.file);
  if (!source)
    return source.takeError();
  if (isLibrary(**source)) {
    auto library = Library::fromBytes((*source)->getBuffer());
    if (!library)
      return library.takeError();
    for (const Signature &entry : (*library)->signatures())
      printEntry(entry);
    return llvm::Error::success();
  }
  // Never freed: for a long program that would take a third as long again.
  auto &compilation = *new Compilation(**source, withAllEntries(flags.options), flags.settings);
  llvm::BuryPointer(&compilation);
  if (llvm::Error error = compilation.lowerToCore(Purpose::Check))
    return error;
  llvm::errs() << compilation.takeWarnings();
  for (const Signature &entry : compilation.signatures())
    printEntry(entry, flags.options.gradients.empty() ? compilation.sourceTypeOf(entry) : "");
  return llvm::Error::success();
}

} // namespace kina::cli
