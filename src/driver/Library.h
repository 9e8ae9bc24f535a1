// Loads a compiled library.
#pragma once

#include "driver/MemoryFile.h"
#include "kina/abi.h"
#include "support/Signature.h"

#include "llvm/Support/Error.h"
#include "llvm/TargetParser/Triple.h"

namespace kina {

/// Fails for another architecture. A library itself checks for the instructions that it needs.
llvm::Error checkRunsHere(const llvm::Triple &triple);

class Library {
public:
  static llvm::Expected<std::shared_ptr<Library>> open(const std::string &path);
  static llvm::Expected<std::shared_ptr<Library>> fromBytes(StringRef bytes);
  Library() = default;
  Library(const Library &) = delete;
  ~Library();

  const kina_library &interface() const { return *table; }
  ArrayRef<Signature> signatures() const { return entries; }

private:
  llvm::Error load(const std::string &path);

  void *handle = nullptr;
  /// While it is open, no other library gets its path.
  MemoryFile image;
  const kina_library *table = nullptr;
  std::vector<Signature> entries;
};

} // namespace kina
