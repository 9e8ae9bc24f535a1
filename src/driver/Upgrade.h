#pragma once

#include "support/Source.h"

#include "mlir/Pass/PassManager.h"

namespace kina {

/// MLIR text with its old spellings replaced, for a tool that parses it by itself. Fails
/// if it nests too deeply for the parser.
llvm::Expected<SourceBuffer> upgradeMlir(SourceBuffer source);

/// Makes `passes` begin by finishing the upgrade of TOSA, refusing what would crash upstream's
/// verifiers, and verifying.
void prependScreen(mlir::OpPassManager &passes);

} // namespace kina
