// Files to read through a mapping, and files to replace in one step.
#pragma once

#include "formats/Scanner.h"

#include <limits.h>

namespace kina::rt {

class InputFile {
public:
  InputFile() = default;
  InputFile(const InputFile &) = delete;
  ~InputFile();

  /// Maps a regular file; reads anything else, such as a pipe, to its end.
  bool open(const char *path, Message &error);
  Span contents() const { return {memory, size}; }
  /// Copies part of `contents()` without making the mapping resident.
  bool read(Span part, char *destination, Message &error) const;
  /// False for what had to be read into memory.
  bool isMapping() const { return isMapped; }
  bool holds(const void *address) const { return uintptr_t(address) - uintptr_t(memory) < size; }
  /// Lets part of `contents()` stop being resident until it is read again.
  void evict(Span part) const;
  /// Gives up the mapping, which the caller must pass to munmap once this file is no longer read.
  Span release();

private:
  bool readToEnd(Message &error);

  int descriptor = -1;
  char *memory = nullptr;
  size_t size = 0;
  size_t mappedBytes = 0;
  bool isMapped = false;
  bool ownsMemory = true;
};

/// Writes beside the destination and renames at the end, so that a kill leaves the old file or
/// the new. A destination that is not a regular file, such as a pipe, is written directly.
class OutputFile {
public:
  OutputFile() = default;
  OutputFile(const OutputFile &) = delete;
  ~OutputFile();

  bool open(const char *path, Message &error);
  /// `commit` reports any error in writing to it.
  FILE *stream() const { return file; }
  /// A `durable` file also survives a power cut, which costs a wait for the disk.
  bool commit(bool durable, Message &error);

private:
  FILE *file = nullptr;
  char destination[PATH_MAX] = {};
  char temporary[PATH_MAX + 32] = {};
};

bool hasSuffix(const char *path, const char *suffix);

} // namespace kina::rt
