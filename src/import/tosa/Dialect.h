// Upstream's TOSA dialect without its op classes, which add ten seconds to a file's build. Kina
// makes and reads TOSA ops by name.
#pragma once

#include "support/Mlir.h"

#include "mlir/IR/DialectImplementation.h"

#include "mlir/Dialect/Tosa/IR/TosaEnums.h.inc"
#include "mlir/Dialect/Tosa/IR/TosaOpsDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "mlir/Dialect/Tosa/IR/TosaAttributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "mlir/Dialect/Tosa/IR/TosaOpsTypesBase.h.inc"
