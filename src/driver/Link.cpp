#include "driver/Link.h"

#include "driver/embedded/Runtime.h"
#include "support/Diagnostics.h"
#include "support/TensorFiles.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ObjCopy/ConfigManager.h"
#include "llvm/ObjCopy/ObjCopy.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/TargetParser/Host.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

namespace kina {

constexpr llvm::StringLiteral kQuerySymbol = "kina_query_library";

static llvm::Expected<RuntimeFiles> findRuntime(const CpuTarget &target) {
  llvm::Triple host(llvm::sys::getProcessTriple()), wanted(target.triple);
  std::string problem = "cannot link a library for " + target.triple + ": ";
  if (!wanted.isOSLinux() ||
      (wanted.hasEnvironment() && wanted.getEnvironment() != llvm::Triple::GNU))
    return llvm::createStringError(problem + "the runtime is for x86_64-linux-gnu and "
                                             "aarch64-linux-gnu");
  if (wanted.getArch() == host.getArch())
    return nativeRuntime();
  if (std::optional<RuntimeFiles> files = crossRuntime())
    return *files;
  return llvm::createStringError(problem + "this Kina was built without libc6-dev-" +
                                 (wanted.isX86() ? "amd64" : "arm64") + "-cross");
}

llvm::Error checkLinkable(const CpuTarget &target) { return findRuntime(target).takeError(); }

namespace {

struct Input {
  std::string name;
  StringRef contents;
};

} // namespace

static llvm::Expected<std::string> runLinker(std::vector<std::string> arguments,
                                             ArrayRef<Input> inputs) {
  SmallString<128> folder;
  if (std::error_code error = llvm::sys::fs::createUniqueDirectory("kina", folder))
    return llvm::createStringError("cannot create a temporary folder: " + error.message());
  llvm::scope_exit removeFolder([&] { std::ignore = llvm::sys::fs::remove_directories(folder); });
  for (const Input &input : inputs) {
    arguments.push_back((folder + "/" + input.name).str());
    if (llvm::Error error = replaceFile(arguments.back(), input.contents))
      return error;
  }
  std::string output = (folder + "/output").str(), root = "--undefined=" + kQuerySymbol.str();
  SmallVector<const char *> argv = {"ld.lld",     "--threads=1", "--error-limit=3", "--gc-sections",
                                    root.c_str(), "-o",          output.c_str()};
  for (const std::string &argument : arguments)
    argv.push_back(argument.c_str());

  static std::mutex lldHasGlobalState;
  std::scoped_lock lock(lldHasGlobalState);
  std::string log;
  llvm::raw_string_ostream out(log);
  if (lld::lldMain(argv, out, out, {{lld::Gnu, &lld::elf::link}}).retCode != 0)
    return llvm::make_error<Diagnosed>(log, /*isInternal=*/true);
  auto linked = llvm::MemoryBuffer::getFile(output);
  if (!linked)
    return llvm::createFileError(output, linked.getError());
  return (*linked)->getBuffer().str();
}

static llvm::Expected<std::string> linkShared(std::vector<Input> inputs,
                                              const RuntimeFiles &runtime, StringRef alias) {
  std::string script = llvm::formatv("VERSION {{ {{ global: {0}; {1} local: *; }; }", kQuerySymbol,
                                     alias.empty() ? "" : alias.str() + ";");
  if (!alias.empty())
    script += llvm::formatv("\n\"{0}\" = {1};", alias, kQuerySymbol);
  // lld takes a file that is neither an object nor an archive as a linker script.
  inputs.insert(inputs.end(),
                {{"exports.ld", script}, {"libm.so.6", runtime.libm}, {"libc.so.6", runtime.libc}});
  return runLinker({"-shared", "--as-needed", "--eh-frame-hdr", "-zdefs", "-znow", "-znoexecstack"},
                   inputs);
}

/// Leaves one symbol global, `kina_query_library` under its new name.
static llvm::Expected<std::string> hideSymbols(StringRef object, StringRef name) {
  using namespace llvm::objcopy;
  auto binary = llvm::object::createBinary({object, name});
  if (!binary)
    return binary.takeError();
  ConfigManager config;
  llvm::cantFail(config.Common.SymbolsToKeepGlobal.addMatcher(NameOrPattern::create(
      kQuerySymbol, MatchStyle::Literal, [](llvm::Error error) { return error; })));
  config.Common.SymbolsToRename[kQuerySymbol] = name;
  std::string hidden;
  llvm::raw_string_ostream out(hidden);
  if (llvm::Error error = executeObjcopyOnBinary(config, **binary, out))
    return error;
  return hidden;
}

static llvm::Expected<std::string> linkStatic(ArrayRef<Input> inputs, StringRef name) {
  // In a group, an inline function would give way to another library's, which is hidden.
  llvm::Expected<std::string> object = runLinker({"-r", "--force-group-allocation"}, inputs);
  if (object)
    object = hideSymbols(*object, name);
  if (!object)
    return object.takeError();
  std::string memberName = name.str() + ".o";
  llvm::NewArchiveMember member(llvm::MemoryBufferRef(*object, memberName));
  auto archive = llvm::writeArchiveToBuffer(member, llvm::SymtabWritingMode::NormalSymtab,
                                            llvm::object::Archive::K_GNU, /*Deterministic=*/true,
                                            /*Thin=*/false);
  if (!archive)
    return archive.takeError();
  return (*archive)->getBuffer().str();
}

llvm::Expected<std::string> linkLibrary(ArrayRef<std::string> objects, const CpuTarget &target,
                                        const LinkOptions &options) {
  llvm::Expected<RuntimeFiles> runtime = findRuntime(target);
  if (!runtime)
    return runtime.takeError();
  std::vector<Input> inputs;
  for (auto [i, object] : llvm::enumerate(objects))
    inputs.push_back({"code" + std::to_string(i) + ".o", object});
  inputs.push_back({"runtime.a", runtime->archive});
  return options.kind == LibraryKind::Shared ? linkShared(inputs, *runtime, options.querySymbol)
                                             : linkStatic(inputs, options.querySymbol);
}

} // namespace kina
