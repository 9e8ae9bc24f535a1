// The Kina language's front end.
#pragma once

#include "support/Mlir.h"

#include "llvm/Support/SourceMgr.h"

namespace kina::lang {

/// String attribute on each entry: its type in Kina's spelling.
constexpr llvm::StringLiteral kTypeAttr = "kina.type";

/// Gives the core IR of the MLIR file at `path`, or null after reporting why not.
using ImportFn = function_ref<OwningOpRef<ModuleOp>(StringRef path)>;

/// Checks the main file of `sources` and elaborates it to core IR, or reports its errors and gives
/// null. Every file that it imports is added to `sources`.
OwningOpRef<ModuleOp> compile(llvm::SourceMgr &sources, MLIRContext &context, ImportFn importMlir);

struct Inspection;
using Inspector = function_ref<void(const Inspection &)>;

/// Evaluates as much of the main file as its errors allow, reports none of them, and shows the
/// outcome to `inspector`. Nothing of it outlives that call.
void inspect(llvm::SourceMgr &sources, MLIRContext &context, ImportFn importMlir,
             Inspector inspector);

} // namespace kina::lang
