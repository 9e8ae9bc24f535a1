// `kina lsp`.
#include "cli/Commands.h"
#include "lsp/Server.h"

namespace kina::cli {

llvm::Error serveEditor(ArrayRef<StringRef> arguments) {
  // Some clients add `--stdio` by themselves.
  for (StringRef argument : arguments)
    if (argument != "--stdio")
      return llvm::make_error<UsageError>("unexpected argument '" + argument + "'");
  return lsp::serve();
}

} // namespace kina::cli
