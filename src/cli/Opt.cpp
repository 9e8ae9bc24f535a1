#include "cli/Commands.h"
#include "cli/Crash.h"
#include "driver/Upgrade.h"

#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/ToolOutputFile.h"

// Declared here because upstream's header for them takes longer to compile than the rest of the
// command together.
namespace mlir {
std::unique_ptr<Pass> createConvertElementwiseToLinalgPass();
std::unique_ptr<Pass> createLinalgElementwiseOpFusionPass();
std::unique_ptr<Pass> createLinalgFoldUnitExtentDimsPass();
std::unique_ptr<Pass> createLinalgInlineScalarOperandsPass();
std::unique_ptr<Pass> createLinalgSpecializeGenericOpsPass();
} // namespace mlir

namespace kina::cli {

/// As upstream does it, but old spellings are upgraded first.
static LogicalResult runOnFile(StringRef inputPath, StringRef outputPath,
                               DialectRegistry &registry) {
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> input =
      config.shouldShowDialects() || config.shouldListPasses()
          ? llvm::MemoryBuffer::getMemBuffer("")
          : openInputFile(inputPath, &problem);
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? openOutputFile(outputPath, &problem) : nullptr;
  if (!output) {
    llvm::errs() << problem << "\n";
    return failure();
  }
  input = upgradeMlir(std::move(input));
  if (!input)
    return failure();
  config.setPassPipelineSetupFn([text = input->getBuffer(), asked = config](PassManager &passes) {
    addUpgradePasses(text, passes);
    return asked.setupPassPipeline(passes);
  });
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return failure();
  output->keep();
  return success();
}

int opt(int argc, char **argv) {
  registerTransformsPasses();
  for (auto *create : {createConvertElementwiseToLinalgPass, createLinalgElementwiseOpFusionPass,
                       createLinalgFoldUnitExtentDimsPass, createLinalgInlineScalarOperandsPass,
                       createLinalgSpecializeGenericOpsPass})
    registerPass(create);
  registerAllPasses();
  DialectRegistry registry;
  registerAllDialects(registry);

  // Parsed here, because upstream would end the program with its own exit status.
  namespace cl = llvm::cl;
  cl::opt<std::string> input(cl::Positional, cl::desc("<input file>"), cl::init("-"));
  cl::opt<std::string> output("o", cl::desc("Output file"), cl::value_desc("file"), cl::init("-"));
  cl::opt<bool> listsTorchOps("list-torch-ops", cl::desc("Print the Torch ops that Kina reads"));
  std::string overview = registerCLIOptions("mlir-opt with Kina's dialects and passes\n", registry);
  if (!cl::ParseCommandLineOptions(argc, argv, overview, &llvm::errs()))
    return kUsageError;
  if (listsTorchOps) {
    listTorchOps(llvm::outs());
    return kSuccess;
  }
  return succeeded(runOnFile(input, output, registry)) ? kSuccess : kDiagnosedError;
}

} // namespace kina::cli
