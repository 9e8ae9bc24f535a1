// Asks the processor what it can do.
#pragma once

namespace kina::rt {

/// The first of `features` (LLVM's names, each between commas) that this machine lacks, or null.
/// Only those count that a compiler uses unasked, so not those for system programs or ciphers.
const char *findMissingFeature(const char *features);
/// How many of `features` count in that way.
int countFeatures(const char *features);

} // namespace kina::rt
