#pragma once

#include "llvm/Support/MemoryBuffer.h"

namespace kina {

/// MLIR text with its old spellings replaced, for a tool that parses it by itself.
std::unique_ptr<llvm::MemoryBuffer> upgradeMlir(std::unique_ptr<llvm::MemoryBuffer> source);

} // namespace kina
