#include "driver/Link.h"

#include "driver/embedded/Runtime.h"
#include "support/Diagnostics.h"
#include "support/TensorFiles.h"

#include "lld/Common/Driver.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/TargetParser/Host.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <link.h>
#include <mutex>

LLD_HAS_DRIVER(elf)

namespace kina {

llvm::Error checkLinkable(const CpuTarget &target) {
  llvm::Triple host(llvm::sys::getProcessTriple()), wanted(target.triple);
  if (wanted.getArch() == host.getArch() && wanted.getOS() == host.getOS())
    return llvm::Error::success();
  return llvm::createStringError("cannot link a library for " + target.triple +
                                 " here; --triple works with --emit=llvm and --emit=asm");
}

/// Linking against the real libraries records the dependency on them and their symbols' versions.
static std::string pathOfSystemLibrary(const char *name) {
  link_map *map = nullptr;
  void *handle = dlopen(name, RTLD_LAZY);
  return handle && dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void *>(&map)) == 0 ? map->l_name
                                                                                   : name;
}

static llvm::Error runLinker(ArrayRef<std::string> arguments) {
  static std::mutex lldHasGlobalState;
  std::scoped_lock lock(lldHasGlobalState);
  auto argv = llvm::map_to_vector(arguments, [](const std::string &word) { return word.c_str(); });
  std::string log;
  llvm::raw_string_ostream out(log);
  if (lld::lldMain(argv, out, out, {{lld::Gnu, &lld::elf::link}}).retCode == 0)
    return llvm::Error::success();
  return llvm::make_error<Diagnosed>(log, /*isInternal=*/true);
}

llvm::Expected<std::string> linkLibrary(ArrayRef<std::string> objects) {
  SmallString<128> folder;
  if (std::error_code error = llvm::sys::fs::createUniqueDirectory("kina", folder))
    return llvm::createStringError("cannot create a temporary folder: " + error.message());
  llvm::scope_exit removeFolder([&] { std::ignore = llvm::sys::fs::remove_directories(folder); });

  std::string output = (folder + "/library.so").str();
  std::vector<std::string> arguments = {"ld.lld",
                                        "-shared",
                                        "--threads=1",
                                        "--gc-sections",
                                        "--as-needed",
                                        "--eh-frame-hdr",
                                        "-zdefs",
                                        "-znow",
                                        "-znoexecstack",
                                        "--error-limit=3",
                                        "--undefined=kina_query_library",
                                        "-o",
                                        output};
  std::vector<std::pair<std::string, StringRef>> inputs;
  for (auto [i, object] : llvm::enumerate(objects))
    inputs.emplace_back("code" + std::to_string(i) + ".o", object);
  inputs.emplace_back("runtime.a", runtimeArchive());
  // lld takes a file that is neither an object nor an archive as a linker script.
  inputs.emplace_back("exports.ld", "VERSION { { global: kina_query_library; local: *; }; }");
  for (const auto &[name, contents] : inputs) {
    arguments.push_back((folder + "/" + name).str());
    if (llvm::Error error = replaceFile(arguments.back(), contents))
      return error;
  }
  arguments.push_back(pathOfSystemLibrary(LIBM_SO));
  arguments.push_back(pathOfSystemLibrary(LIBC_SO));
  if (llvm::Error error = runLinker(arguments))
    return error;

  auto library = llvm::MemoryBuffer::getFile(output);
  if (!library)
    return llvm::createFileError(output, library.getError());
  return (*library)->getBuffer().str();
}

} // namespace kina
