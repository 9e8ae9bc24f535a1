// What evaluating a file shows of each of its nodes, for an editor.
#pragma once

#include "lang/elaborate/Term.h"
#include "lang/syntax/Lexer.h"

namespace kina::lang {

struct Inspection {
  struct Application {
    Refs arguments;
    /// Null if the call has an error.
    Ref result;
  };

  const llvm::SourceMgr &sources;
  /// The main file.
  const FunctionSyntax *file = nullptr;
  ArrayRef<Token> tokens;
  const llvm::StringMap<Ref> *globals = nullptr;
  /// Of expressions and binders. A function's nodes have one for each set of argument types, and so
  /// none if it is never checked.
  DenseMap<const Node *, Refs> values{};
  /// By a call's callee, and by the function literal that it enters.
  DenseMap<const Node *, SmallVector<Application, 1>> applications{};
};

} // namespace kina::lang
