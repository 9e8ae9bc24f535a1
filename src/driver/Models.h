// What a source holds besides its program.
#pragma once

#include "import/onnx/Import.h"
#include "support/Source.h"

namespace kina {

using onnx::Weights;

/// Only an ONNX model has any.
inline llvm::Expected<Weights> weightsOf(llvm::MemoryBufferRef source) {
  return isOnnxSource(source) ? onnx::readWeights(source) : Weights();
}

} // namespace kina
