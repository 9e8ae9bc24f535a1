#include "driver/Upgrade.h"

#include "import/TextLimits.h"
#include "import/UpgradeText.h"
#include "import/linalg/Screen.h"
#include "import/tosa/Upgrade.h"
#include "support/Diagnostics.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/Pass.h"

namespace kina {
namespace {

/// It holds the passes that follow, because a pass manager has no way to put one in front.
struct ScreenThen : PassWrapper<ScreenThen, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ScreenThen)

  explicit ScreenThen(OpPassManager rest) : rest(std::move(rest)) {}

  StringRef getName() const override { return "Screen"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    rest.getDependentDialects(registry);
  }
  void runOnOperation() override {
    Operation *root = getOperation();
    if (failed(upgradeTosa(root)) || failed(screenUpstreamOps(root)) || failed(verify(root)) ||
        failed(runPipeline(rest, root)))
      signalPassFailure();
  }

  OpPassManager rest;
};

} // namespace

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

void prependScreen(mlir::OpPassManager &passes) {
  auto first = std::make_unique<ScreenThen>(passes);
  passes.clear();
  passes.addPass(std::move(first));
}

} // namespace kina
