#pragma once

#include <string_view>

namespace kina {

/// The runtime for this machine's triple, as a static library.
std::string_view runtimeArchive();

} // namespace kina
