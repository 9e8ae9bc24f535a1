#pragma once

#include "support/Source.h"

#include "mlir/Pass/PassManager.h"

namespace kina {

/// MLIR text with its old spellings replaced, for a tool that parses it by itself. Fails
/// if it nests too deeply for the parser.
llvm::Expected<SourceBuffer> upgradeMlir(SourceBuffer source);

/// Adds what finishes that upgrade once the text is parsed, if it needs anything.
void addUpgradePasses(llvm::StringRef upgraded, mlir::OpPassManager &passes);

/// Prints each Torch op that Kina reads, one a line.
void listTorchOps(llvm::raw_ostream &out);

} // namespace kina
