#include "driver/Upgrade.h"

#include "import/TextLimits.h"
#include "import/UpgradeText.h"
#include "import/torch/Decompose.h"
#include "import/tosa/OldSpelling.h"
#include "import/tosa/Upgrade.h"
#include "support/Diagnostics.h"

#include "mlir/Bytecode/BytecodeReader.h"

namespace kina {

llvm::Expected<SourceBuffer> upgradeMlir(SourceBuffer source) {
  if (mlir::isBytecode(*source))
    return source;
  if (std::optional<TextExcess> excess = findExcess(source->getBuffer()))
    return llvm::make_error<Diagnosed>(llvm::formatv("{0}:{1}:{2}: error: {3}\n",
                                                     source->getBufferIdentifier(), excess->line,
                                                     excess->column, excess->cause));
  std::optional<std::string> upgraded = upgradeText(source->getBuffer());
  if (!upgraded)
    return source;
  return llvm::MemoryBuffer::getMemBufferCopy(*upgraded, source->getBufferIdentifier());
}

void addUpgradePasses(llvm::StringRef upgraded, mlir::OpPassManager &passes) {
  if (upgraded.contains(kOldTosaDialect))
    passes.addPass(createUpgradeTosaPass());
}

void listTorchOps(llvm::raw_ostream &out) { torch::listOps(out); }

} // namespace kina
