#include "driver/Upgrade.h"

#include "import/UpgradeText.h"

#include "mlir/Bytecode/BytecodeReader.h"

namespace kina {

std::unique_ptr<llvm::MemoryBuffer> upgradeMlir(std::unique_ptr<llvm::MemoryBuffer> source) {
  if (mlir::isBytecode(*source))
    return source;
  std::optional<std::string> upgraded = upgradeText(source->getBuffer());
  if (!upgraded)
    return source;
  return llvm::MemoryBuffer::getMemBufferCopy(*upgraded, source->getBufferIdentifier());
}

} // namespace kina
