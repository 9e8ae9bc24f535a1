// What MLIR's bytecode reader takes on trust.
#pragma once

#include "support/Source.h"

namespace kina {

/// Refuses bytecode that is cut short, whose tables claim more entries than they have bytes, or
/// whose ops Kina would misread. Gives the rest at an address that suits its sections.
llvm::Expected<SourceBuffer> prepareBytecode(SourceBuffer file);

} // namespace kina
