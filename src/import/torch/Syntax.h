// The text of Torch ops and types.
#pragma once

#include "import/torch/Types.h"

#include "mlir/IR/OpImplementation.h"

namespace kina::torch {

ParseResult parseOp(OpAsmParser &parser, OperationState &state);
/// Whether `printOp` can print the op so that it reads back the same.
bool fitsItsSyntax(Operation *op);
void printOp(Operation *op, OpAsmPrinter &printer);

/// Both leave out the prefix `!torch.`.
Type parseType(AsmParser &parser);
void printType(Type type, AsmPrinter &printer);

} // namespace kina::torch
