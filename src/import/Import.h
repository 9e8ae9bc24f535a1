// From StableHLO, old HLO and linalg to core IR.
#pragma once

#include "core/Ops.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/Support/SourceMgr.h"

namespace kina {

/// Adds every dialect that an input may use, those of core IR included.
void registerImportDialects(DialectRegistry &registry);

/// Parses and verifies the main buffer, which is text or bytecode. Old spellings are accepted.
OwningOpRef<ModuleOp> parseModule(llvm::SourceMgr &sources, MLIRContext &context);

/// Leaves legal core IR: one function for each public one of the input, with its calls inlined.
void addImportPasses(OpPassManager &passes);

/// Makes the pipeline `kina-import` and its passes available to `kina opt`.
void registerImportPasses();

} // namespace kina
