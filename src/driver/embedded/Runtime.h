// The files that go into a compiled library and its header.
#pragma once

#include <optional>
#include <string_view>

namespace kina {

struct RuntimeFiles {
  /// The runtime, as a static library.
  std::string_view archive;
  /// Stubs: these have the C library's symbols and their versions, but no code.
  std::string_view libc;
  std::string_view libm;
};

RuntimeFiles nativeRuntime();
/// For the other architecture, if its C library was there when Kina was built.
std::optional<RuntimeFiles> crossRuntime();

/// The text of `kina/elements.h` and of `kina/abi.h`.
std::string_view elementsHeader();
std::string_view abiHeader();

} // namespace kina
