#include "cli/Commands.h"
#include "cli/Crash.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/CommandLine.h"

// Declared here because upstream's header for them takes longer to compile than the rest of the
// command together.
namespace mlir {
std::unique_ptr<Pass> createConvertElementwiseToLinalgPass();
std::unique_ptr<Pass> createLinalgElementwiseOpFusionPass();
std::unique_ptr<Pass> createLinalgFoldUnitExtentDimsPass();
std::unique_ptr<Pass> createLinalgGeneralizeNamedOpsPass();
std::unique_ptr<Pass> createLinalgInlineScalarOperandsPass();
std::unique_ptr<Pass> createLinalgSpecializeGenericOpsPass();
} // namespace mlir

namespace kina::cli {

int opt(int argc, char **argv) {
  registerTransformsPasses();
  for (auto *create : {createConvertElementwiseToLinalgPass, createLinalgElementwiseOpFusionPass,
                       createLinalgFoldUnitExtentDimsPass, createLinalgGeneralizeNamedOpsPass,
                       createLinalgInlineScalarOperandsPass, createLinalgSpecializeGenericOpsPass})
    registerPass(create);
  registerAllPasses();
  DialectRegistry registry;
  registerAllDialects(registry);

  // Parsed here, because upstream would end the program with its own exit status.
  namespace cl = llvm::cl;
  cl::opt<std::string> input(cl::Positional, cl::desc("<input file>"), cl::init("-"));
  cl::opt<std::string> output("o", cl::desc("Output file"), cl::value_desc("file"), cl::init("-"));
  std::string overview = registerCLIOptions("mlir-opt with Kina's dialects and passes\n", registry);
  if (!cl::ParseCommandLineOptions(argc, argv, overview, &llvm::errs()))
    return kUsageError;
  return succeeded(MlirOptMain(argc, argv, input, output, registry)) ? kSuccess : kDiagnosedError;
}

} // namespace kina::cli
