#include "driver/Upgrade.h"

#include "import/TextLimits.h"
#include "import/UpgradeText.h"
#include "import/torch/Decompose.h"
#include "import/tosa/OldSpelling.h"
#include "import/tosa/Upgrade.h"

#include "mlir/Bytecode/BytecodeReader.h"

namespace kina {

std::unique_ptr<llvm::MemoryBuffer> upgradeMlir(std::unique_ptr<llvm::MemoryBuffer> source) {
  if (mlir::isBytecode(*source))
    return source;
  if (std::optional<TextExcess> excess = findExcess(source->getBuffer())) {
    llvm::errs() << source->getBufferIdentifier() << ":" << excess->line << ":" << excess->column
                 << ": error: " << excess->cause << "\n";
    return nullptr;
  }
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
