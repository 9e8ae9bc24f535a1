#include "driver/Cache.h"

#include "support/TensorFiles.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <link.h>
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

static std::string keyOf(llvm::MemoryBufferRef source, const CompileOptions &options,
                         const CpuTarget &target) {
  // The binding stops compiling when an option is added, so that it cannot be left out of the key.
  const auto &[function, allowManyEntries, constants, constantNames, gradients, vulkan, cpu, triple,
               reuseMemory, profile] = options;
  static const std::string compiler = compilerIdentity();
  std::string key;
  addField(key, compiler);
  addField(key, target.fingerprint());
  addField(key, source.getBufferIdentifier());
  addField(key, hashOf(source.getBuffer()));
  addField(key, function);
  addField(key, llvm::formatv("{0} [{1}] [{2}] {3} {4} {5}", allowManyEntries,
                              llvm::iterator_range(constants), llvm::iterator_range(gradients),
                              vulkan, reuseMemory, profile)
                    .str());
  for (const std::string &name : constantNames)
    addField(key, name);
  return hashOf(key);
}

static std::optional<std::string> findFolder() {
  StringRef chosen = getenv("KINA_CACHE");
  SmallString<128> folder = chosen;
  if (chosen == "off" || (chosen.empty() && !llvm::sys::path::cache_directory(folder)))
    return std::nullopt;
  if (chosen.empty())
    llvm::sys::path::append(folder, "kina");
  fs::file_status status;
  if (fs::create_directories(folder, /*IgnoreExisting=*/true, fs::owner_all) ||
      fs::status(folder, status))
    return std::nullopt;
  // Whoever can write here can run code as this user.
  if (status.getUser() != geteuid() ||
      (status.permissions() & (fs::group_write | fs::others_write))) {
    llvm::errs() << "warning: not using the cache in '" << folder
                 << "', because others can write to it\n";
    return std::nullopt;
  }
  return folder.str().str();
}

std::optional<CacheSlot> CacheSlot::find(llvm::MemoryBufferRef source,
                                         const CompileOptions &options, const CpuTarget &target) {
  std::optional<std::string> folder = findFolder();
  if (!folder)
    return std::nullopt;
  CacheSlot slot;
  slot.folder = *folder;
  // LLVM's pruning touches only files with this prefix.
  slot.path = *folder + "/llvmcache-kina-" + keyOf(source, options, target);
  return slot;
}

// An entry: the hash of the rest, the program's three fields, then each import's path and hash.

std::optional<CompiledProgram> CacheSlot::read() const {
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return std::nullopt;
  StringRef record = (*file)->getBuffer();
  if (std::optional<StringRef> checksum = takeField(record); checksum != hashOf(record))
    return std::nullopt;
  CompiledProgram program;
  for (std::string *field : {&program.library, &program.entryPlace, &program.warnings})
    *field = takeField(record).value_or("");
  while (std::optional<StringRef> importPath = takeField(record)) {
    auto imported = llvm::MemoryBuffer::getFile(*importPath);
    if (!imported || takeField(record) != hashOf((*imported)->getBuffer()))
      return std::nullopt;
  }
  return program;
}

void CacheSlot::write(const CompiledProgram &program,
                      ArrayRef<llvm::MemoryBufferRef> imports) const {
  std::string record, checksum;
  for (const std::string *field : {&program.library, &program.entryPlace, &program.warnings})
    addField(record, *field);
  for (llvm::MemoryBufferRef imported : imports) {
    // Text that is part of the compiler, such as the prelude, has a name in angle brackets.
    if (imported.getBufferIdentifier().starts_with("<"))
      continue;
    addField(record, imported.getBufferIdentifier());
    addField(record, hashOf(imported.getBuffer()));
  }
  addField(checksum, hashOf(record));
  llvm::consumeError(replaceFile(path, {checksum, record}));

  llvm::CachePruningPolicy policy;
  policy.MaxSizeBytes = kMostBytes;
  llvm::pruneCache(folder, policy);
}

} // namespace kina
