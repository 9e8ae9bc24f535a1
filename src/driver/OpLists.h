// The ops that an importer reads, one a line.
#pragma once

#include "import/onnx/Import.h"
#include "import/torch/Decompose.h"

namespace kina {

inline void listOnnxOps(raw_ostream &out) { onnx::listOps(out); }
inline void listTorchOps(raw_ostream &out) { torch::listOps(out); }

} // namespace kina
