// The command as a process: its stack, its signals and its standard streams.
#pragma once

#include <cstdio>

namespace kina::cli {

/// Enlarges the stack. Makes Ctrl-C and its like wait while files change their names, and a limit
/// on the size of files an error like a full disk. Keeps other files out of the place of a closed
/// standard stream.
void prepareProcess();

/// Drops what programs print while it lives: they are about to run more than once.
class SilencedOutput {
public:
  SilencedOutput();
  SilencedOutput(const SilencedOutput &) = delete;
  ~SilencedOutput();

private:
  FILE *original;
};

} // namespace kina::cli
