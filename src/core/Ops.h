// Core IR: func, scf, tensor, arith, math, complex and linalg on tensors, plus the `kina` dialect.
#pragma once

#include "support/Mlir.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include "core/kina-dialect-decls.inc"

#define GET_ATTRDEF_CLASSES
#include "core/kina-attrdef-decls.inc"

#define GET_OP_CLASSES
#include "core/kina-op-decls.inc"

namespace kina {

/// Adds the dialects of core IR, and the interfaces that Kina's passes need of them.
void registerCoreDialects(DialectRegistry &registry);

} // namespace kina
