// One function for each command.
#pragma once

#include "cli/Flags.h"

namespace kina::cli {

llvm::Error run(const Flags &flags);
llvm::Error bench(const Flags &flags);
llvm::Error compile(const Flags &flags);
llvm::Error check(const Flags &flags);
llvm::Error fmt(ArrayRef<StringRef> arguments);
llvm::Error serveEditor(ArrayRef<StringRef> arguments);
llvm::Error devices(ArrayRef<StringRef> arguments);
/// Takes `mlir-opt`'s arguments.
llvm::Error opt(ArrayRef<StringRef> arguments);

} // namespace kina::cli
