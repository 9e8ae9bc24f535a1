#include "driver/Cache.h"

#include "driver/NarrowWeights.h"
#include "support/OutputFiles.h"
#include "support/Source.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

namespace kina {

namespace fs = llvm::sys::fs;

/// Beyond this, the entries that were used longest ago go.
static constexpr uint64_t kMostBytes = uint64_t(2) << 30;

// Keys and entries are both sequences of fields, each after its length: no two read alike.

static void addField(std::string &record, StringRef field) {
  record += std::to_string(field.size()) + ":";
  record += field;
}

static std::optional<StringRef> takeField(StringRef &record) {
  size_t size = 0;
  if (record.consumeInteger(10, size) || !record.consume_front(":") || size > record.size())
    return std::nullopt;
  return std::exchange(record, record.drop_front(size)).take_front(size);
}

static std::string hashOf(StringRef bytes) {
  return llvm::toHex(llvm::BLAKE3::hash<20>(llvm::arrayRefFromStringRef(bytes)), true);
}

/// The notes of this program and of each library in it, LLVM among them, which hold their build
/// ids.
static std::string compilerIdentity() {
  std::string notes;
  auto addNotes = [](dl_phdr_info *object, size_t, void *record) {
    for (const auto &segment : ArrayRef(object->dlpi_phdr, object->dlpi_phnum))
      if (segment.p_type == PT_NOTE)
        addField(*static_cast<std::string *>(record),
                 {reinterpret_cast<char *>(object->dlpi_addr + segment.p_vaddr), segment.p_memsz});
    return 0;
  };
  dl_iterate_phdr(addNotes, &notes);
  return notes;
}

/// Everything that decides the code but for the imports, which only compiling can find.
static std::string keyOf(llvm::MemoryBufferRef source, const CompileOptions &options,
                         ArrayRef<CpuTarget> targets) {
  // The binding stops compiling when an option is added, so that it cannot be left out of the key.
  const auto &[function, allowManyEntries, constants, constantNames, storedTypes, ignoredTensors,
               gradients, dimensions, differentiateAsWritten, api, gpu, precision, quantization,
               cpu, triple, reuseMemory, profile] = options;
  static const std::string compiler = compilerIdentity();
  std::string key;
  addField(key, compiler);
  for (const CpuTarget &target : targets)
    addField(key, target.fingerprint());
  addField(key, source.getBufferIdentifier());
  addField(key, hashOf(source.getBuffer()));
  addField(key, function);
  addField(key, gpu);
  addField(key, llvm::formatv("{0} [{1}] [{2}] {3} {4} {5} {6} {7} {8}", allowManyEntries,
                              llvm::iterator_range(constants), llvm::iterator_range(gradients),
                              api ? int(*api) : -1, int(precision), int(quantization), reuseMemory,
                              profile, differentiateAsWritten)
                    .str());
  for (const auto &[name, size] : dimensions)
    addField(key, name + "=" + std::to_string(size));
  for (const std::string &name : constantNames)
    addField(key, name);
  addField(key, listStoredTypes(storedTypes));
  addField(key, llvm::join(ignoredTensors, "\n"));
  return hashOf(key);
}

/// An import's own place counts, because it decides where that file's imports are found.
static std::string hashOfImport(llvm::MemoryBufferRef file) {
  SmallString<128> place;
  std::ignore = fs::real_path(file.getBufferIdentifier(), place);
  return hashOf((hashOf(file.getBuffer()) + place).str());
}

/// Whoever else can write to the cache can run code as this user.
static bool isOwn(const struct stat &status) {
  return status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static std::string findFolder() {
  StringRef chosen = getenv("KINA_CACHE");
  SmallString<128> folder = chosen;
  if (chosen.empty() && llvm::sys::path::cache_directory(folder))
    llvm::sys::path::append(folder, "kina");
  return chosen == "off" ? "" : folder.str().str();
}

static llvm::Error cannotUse(StringRef folder, StringRef cause) {
  return llvm::createStringError("cannot use the cache in '" + folder + "': " + cause +
                                 "; set KINA_CACHE to another folder, or to 'off'");
}

CacheSlot::CacheSlot(llvm::MemoryBufferRef source, const CompileOptions &options,
                     ArrayRef<CpuTarget> targets)
    : source(source), options(options), targets(targets), folder(findFolder()),
      key(folder.empty() ? "" : keyOf(source, options, targets)) {}

std::string CacheSlot::path() const {
  // LLVM's pruning touches only files with this prefix.
  return folder + "/llvmcache-kina-" + key;
}

/// Pruning goes by the time of last access, which some file systems do not keep by themselves.
static void noteUse(int descriptor, const struct stat &status) {
  constexpr time_t kHour = 3600;
  const timespec times[] = {{0, UTIME_NOW}, {0, UTIME_OMIT}};
  if (time(nullptr) - status.st_atime > kHour)
    futimens(descriptor, times);
}

/// Checks the very file that it reads, since a path may come to mean another.
static std::unique_ptr<llvm::MemoryBuffer> readOwnFile(const std::string &path) {
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0)
    return nullptr;
  llvm::scope_exit closeFile([&] { close(descriptor); });
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || !isOwn(status))
    return nullptr;
  noteUse(descriptor, status);
  auto file = llvm::MemoryBuffer::getOpenFile(descriptor, path, status.st_size,
                                              /*RequiresNullTerminator=*/false);
  return file ? std::move(*file) : nullptr;
}

// An entry: the hash of the rest, the key, the program's three fields, then each import's path and
// hash.

std::optional<CompiledProgram> CacheSlot::read() const {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0 || !isOwn(status))
    return std::nullopt;
  std::unique_ptr<llvm::MemoryBuffer> file = readOwnFile(path());
  if (!file)
    return std::nullopt;
  StringRef record = file->getBuffer();
  std::optional<StringRef> checksum = takeField(record);
  if (checksum != hashOf(record) || takeField(record) != key)
    return std::nullopt;
  CompiledProgram program;
  for (std::string *field : {&program.library, &program.entryPlace, &program.warnings})
    *field = takeField(record).value_or("");
  while (std::optional<StringRef> importPath = takeField(record)) {
    // A pipe can be read only once, and that is for the compiler.
    if (!fs::is_regular_file(*importPath))
      return std::nullopt;
    SourceBuffer imported = readTypeList(*importPath);
    if (!imported)
      llvm::consumeError(readSourceFile(*importPath).moveInto(imported));
    if (!imported || takeField(record) != hashOfImport(*imported))
      return std::nullopt;
  }
  return program;
}

llvm::Error CacheSlot::write(const CompiledProgram &program,
                             ArrayRef<llvm::MemoryBufferRef> imports) const {
  // A large source is mapped, so an editor can have changed it under the compiler.
  if (folder.empty() || key != keyOf(source, options, targets))
    return llvm::Error::success();
  if (std::error_code error =
          fs::create_directories(folder, /*IgnoreExisting=*/true, fs::owner_all))
    return cannotUse(folder, error.message());
  if (struct stat status{}; stat(folder.c_str(), &status) == 0 && !isOwn(status))
    return cannotUse(folder, "others can write to it");

  // First, since this may make room on a full disk.
  llvm::CachePruningPolicy policy;
  policy.MaxSizeBytes = kMostBytes;
  llvm::pruneCache(folder, policy);

  std::string record, entry;
  for (const std::string *field : {&key, &program.library, &program.entryPlace, &program.warnings})
    addField(record, *field);
  for (llvm::MemoryBufferRef imported : imports) {
    if (imported.getBufferIdentifier() == "<prelude>") // It is part of the compiler.
      continue;
    addField(record, imported.getBufferIdentifier());
    addField(record, hashOfImport(imported));
  }
  addField(entry, hashOf(record));
  entry += record;
  NewFile file(path(), entry);
  file.isPrivate = true;
  // Without the entry's name, the warning is the same for every program.
  if (llvm::Error error = replaceFiles(file))
    return cannotUse(folder, StringRef(toString(std::move(error))).rsplit(": ").second);
  return llvm::Error::success();
}

} // namespace kina
