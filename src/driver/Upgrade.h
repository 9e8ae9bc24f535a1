#pragma once

#include "mlir/Pass/PassManager.h"
#include "llvm/Support/MemoryBuffer.h"

namespace kina {

/// MLIR text with its old spellings replaced, for a tool that parses it by itself. Null, after
/// printing why, if it nests too deeply for the parser.
std::unique_ptr<llvm::MemoryBuffer> upgradeMlir(std::unique_ptr<llvm::MemoryBuffer> source);

/// Adds what finishes that upgrade once the text is parsed, if it needs anything.
void addUpgradePasses(llvm::StringRef upgraded, mlir::OpPassManager &passes);

/// Prints each Torch op that Kina reads, one a line.
void listTorchOps(llvm::raw_ostream &out);

} // namespace kina
