#include "cli/Commands.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"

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
  return asMainReturnCode(MlirOptMain(argc, argv, "kina opt\n", registry));
}

} // namespace kina::cli
