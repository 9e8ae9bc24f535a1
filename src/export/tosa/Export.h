// From the Torch dialect to TOSA 1.0. The passes have torch-mlir's names.
#pragma once

#include "support/Mlir.h"

#include "mlir/Pass/PassManager.h"

namespace kina {

/// `torch-backend-to-tosa-backend-pipeline`. It leaves only functions of TOSA ops, or fails at the
/// first op that TOSA cannot express.
void addTosaExportPasses(OpPassManager &passes);

/// Makes that pipeline and its passes available to `kina opt`.
void registerTosaExportPasses();

} // namespace kina
