// Indents an outline's lines, and writes them.
#pragma once

#include "format/Outline.h"

namespace kina::format {

/// Each line ends in LF.
std::string layOut(Outline outline);

} // namespace kina::format
