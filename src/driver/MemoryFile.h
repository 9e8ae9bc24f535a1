#pragma once

#include "llvm/ADT/StringRef.h"

#include <system_error>

namespace kina {

/// Bytes with a path, for the linker and the loader, which take nothing else. No disk holds them.
class MemoryFile {
public:
  MemoryFile() = default;
  MemoryFile(const MemoryFile &) = delete;
  ~MemoryFile();

  /// `label` shows in /proc.
  std::error_code create(const char *label, llvm::StringRef bytes);
  const std::string &path() const { return name; }

private:
  int descriptor = -1;
  std::string name;
};

} // namespace kina
