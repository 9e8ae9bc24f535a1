#include "driver/Export.h"

#include "driver/Compilation.h"
#include "driver/Header.h"
#include "driver/Models.h"
#include "support/OutputFiles.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace kina {

std::optional<LibraryKind> libraryKindOf(StringRef path) {
  if (path.ends_with(".so"))
    return LibraryKind::Shared;
  return path.ends_with(".a") ? std::optional(LibraryKind::Static) : std::nullopt;
}

/// A model's header would otherwise take the place of a program's own of the same name.
static llvm::Error checkReplaceable(const std::string &headerPath) {
  if (!llvm::sys::fs::is_regular_file(headerPath))
    return llvm::Error::success();
  auto old = llvm::MemoryBuffer::getFile(headerPath);
  if (old && ((*old)->getBufferSize() == 0 || isGeneratedHeader((*old)->getBuffer())))
    return llvm::Error::success();
  return llvm::createStringError("'" + headerPath +
                                 "' is in the way, and Kina did not write it; move it, or give the "
                                 "library another name");
}

llvm::Expected<std::string> exportLibrary(llvm::MemoryBufferRef source,
                                          const CompileOptions &options,
                                          const CompilerSettings &settings, StringRef path,
                                          StringRef name) {
  std::optional<LibraryKind> kind = libraryKindOf(path);
  if (!kind)
    return llvm::createStringError("a library's name ends in .so or .a, unlike '" + path + "'");
  std::string prefix = cPrefixOf(name.empty() ? llvm::sys::path::stem(path) : name);
  if (!name.empty() && name != prefix)
    return llvm::createStringError("C names cannot begin with '" + name + "'; try " + prefix);
  std::string headerPath = path.rsplit('.').first.str() + ".h";
  if (llvm::Error error = checkReplaceable(headerPath))
    return error;
  if (llvm::Error error = checkWritable({path.str(), headerPath}))
    return error;
  llvm::Expected<std::vector<CpuTarget>> targets = cpuTargetsOf(options);
  if (!targets)
    return targets.takeError();

  llvm::Expected<Weights> weights = weightsOf(source);
  if (!weights)
    return weights.takeError();
  Compilation compilation(source, options, settings);
  if (llvm::Error error = compilation.lowerToCore())
    return error;
  llvm::Expected<std::string> library =
      compilation.emitLibrary(*targets, {*kind, querySymbolOf(prefix)});
  if (!library)
    return library.takeError();
  // The library comes last: a build that was killed in between then finds it out of date.
  std::string header =
      writeHeader(prefix, compilation.signatures(), compilation.callbacks(), compilation.usesGpu());
  std::vector<NewFile> files = {NewFile(headerPath, header), NewFile(path.str(), *library)};
  // Not NAME.safetensors, which a downloaded folder often has already.
  if (!weights->names.empty())
    files.emplace(files.begin(), path.rsplit('.').first.str() + ".weights.safetensors",
                  weights->names, weights->values);
  if (llvm::Error error = replaceFiles(files))
    return error;
  return compilation.takeWarnings();
}

} // namespace kina
