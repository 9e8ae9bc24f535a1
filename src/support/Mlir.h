// The MLIR and LLVM names that Kina uses unqualified.
#pragma once

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"

namespace kina {
using namespace mlir; // Kina is written in MLIR's vocabulary throughout.
} // namespace kina
