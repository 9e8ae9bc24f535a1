#include "driver/Link.h"

#include "driver/MemoryFile.h"
#include "driver/embedded/Runtime.h"
#include "support/Diagnostics.h"
#include "support/Thread.h"

#include "lld/Common/Driver.h"
#include "llvm/ObjCopy/ConfigManager.h"
#include "llvm/ObjCopy/ObjCopy.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/TargetParser/Host.h"

#include <fcntl.h>
#include <mutex>
#include <unistd.h>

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

static llvm::Error cannotLink(std::error_code cause) {
  return llvm::createStringError("cannot link the library: " + cause.message());
}

/// Gives what `write` writes to a path. It is a pipe's, since lld would put a regular file beside
/// it.
static llvm::Expected<std::string> capture(function_ref<void(const std::string &path)> write) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0)
    return cannotLink(llvm::errnoAsErrorCode());
  SmallString<0> bytes;
  std::error_code error;
  {
    Thread reader([&] {
      error = errorToErrorCode(llvm::sys::fs::readNativeFileToEOF(ends[0], bytes));
      close(ends[0]);
    });
    if (reader.hasStarted())
      write("/proc/self/fd/" + std::to_string(ends[1]));
    close(ends[1]);
    if (!reader.hasStarted()) {
      close(ends[0]);
      return llvm::createStringError(kNoThread);
    }
  }
  if (error)
    return cannotLink(error);
  return bytes.str().str();
}

/// Nothing touches a disk, so there is no folder to fill or to clean up.
static llvm::Expected<std::string> runLinker(SmallVector<const char *> arguments,
                                             ArrayRef<StringRef> inputs, StringRef rootSymbol) {
  std::vector<MemoryFile> files(inputs.size());
  for (auto [file, input] : llvm::zip_equal(files, inputs)) {
    if (std::error_code error = file.create("kina-input", input))
      return cannotLink(error);
    arguments.push_back(file.path().c_str());
  }
  std::string root = "--undefined=" + rootSymbol.str();
  arguments.insert(arguments.begin(),
                   {"ld.lld", "--threads=1", "--error-limit=3", "--gc-sections", root.c_str()});

  static std::mutex lldHasGlobalState;
  std::scoped_lock lock(lldHasGlobalState);
  std::string log;
  llvm::raw_string_ostream out(log);
  int status = 0;
  llvm::Expected<std::string> linked = capture([&](const std::string &path) {
    arguments.append({"-o", path.c_str()});
    status = lld::lldMain(arguments, out, out, {{lld::Gnu, &lld::elf::link}}).retCode;
  });
  if (linked && status != 0)
    return llvm::make_error<Diagnosed>(log, /*isInternal=*/true);
  return linked;
}

static llvm::Expected<std::string> linkShared(SmallVector<StringRef> inputs,
                                              const RuntimeFiles &runtime, StringRef alias) {
  std::string script = llvm::formatv("VERSION {{ {{ global: {0}; {1} local: *; }; }", kQuerySymbol,
                                     alias.empty() ? "" : alias.str() + ";");
  if (!alias.empty())
    script += llvm::formatv("\n\"{0}\" = {1};", alias, kQuerySymbol);
  // lld takes a file that is neither an object nor an archive as a linker script.
  inputs.append({script, runtime.libm, runtime.libc});
  return runLinker({"-shared", "--as-needed", "--eh-frame-hdr", "-zdefs", "-znow", "-znoexecstack"},
                   inputs, kQuerySymbol);
}

/// Makes one object of `root` and all that it uses. Only `root` stays global, under a new `name`.
static llvm::Expected<std::string> seal(ArrayRef<StringRef> inputs, StringRef root,
                                        StringRef name) {
  using namespace llvm::objcopy;
  // In a group, an inline function would give way to another library's, which is hidden.
  llvm::Expected<std::string> object = runLinker({"-r", "--force-group-allocation"}, inputs, root);
  if (!object)
    return object;
  auto binary = llvm::object::createBinary({*object, name});
  if (!binary)
    return binary.takeError();
  ConfigManager config;
  llvm::cantFail(config.Common.SymbolsToKeepGlobal.addMatcher(
      NameOrPattern::create(root, MatchStyle::Literal, [](llvm::Error error) { return error; })));
  config.Common.SymbolsToRename[root] = name;
  std::string hidden;
  llvm::raw_string_ostream out(hidden);
  if (llvm::Error error = executeObjcopyOnBinary(config, **binary, out))
    return error;
  return hidden;
}

static llvm::Expected<std::string> linkStatic(ArrayRef<StringRef> inputs, StringRef name) {
  llvm::Expected<std::string> object = seal(inputs, kQuerySymbol, name);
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

static SmallVector<StringRef> withRuntime(ArrayRef<std::string> objects,
                                          const RuntimeFiles &runtime) {
  SmallVector<StringRef> inputs(objects.begin(), objects.end());
  inputs.push_back(runtime.archive);
  return inputs;
}

/// One object, whose function `name` gives the best of the variants' libraries. Each has its own
/// copy of the runtime, and runtime/library/Fleet.cpp chooses: the first, or the best of the rest.
static llvm::Expected<std::string> joinVariants(ArrayRef<Objects> variants,
                                                const RuntimeFiles &runtime, StringRef name) {
  if (variants.size() == 1)
    return seal(withRuntime(variants[0], runtime), kQuerySymbol, name);
  Objects pair(2);
  if (llvm::Error error =
          joinVariants(variants.take_front(), runtime, "kina_rt_one_variant").moveInto(pair[0]))
    return error;
  if (llvm::Error error =
          joinVariants(variants.drop_front(), runtime, "kina_rt_other_variant").moveInto(pair[1]))
    return error;
  return seal(withRuntime(pair, runtime), "kina_rt_choose_variant", name);
}

llvm::Expected<std::string> linkLibrary(ArrayRef<Objects> variants, const CpuTarget &target,
                                        const LinkOptions &options) {
  llvm::Expected<RuntimeFiles> runtime = findRuntime(target);
  if (!runtime)
    return runtime.takeError();
  std::string joined;
  if (variants.size() > 1)
    if (llvm::Error error = joinVariants(variants, *runtime, kQuerySymbol).moveInto(joined))
      return error;
  SmallVector<StringRef> inputs =
      variants.size() > 1 ? SmallVector<StringRef>{joined} : withRuntime(variants[0], *runtime);
  return options.kind == LibraryKind::Shared ? linkShared(inputs, *runtime, options.querySymbol)
                                             : linkStatic(inputs, options.querySymbol);
}

} // namespace kina
