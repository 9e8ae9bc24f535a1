// The syntax of StableHLO, CHLO, Shardy and StableHLO's ancestors. Their ops stay unregistered, and
// their attributes become builtin ones: a dictionary for a structure, a string for an enumerator.
#pragma once

#include "support/Mlir.h"

#include "mlir/IR/OpImplementation.h"

namespace kina {

void registerHloDialects(DialectRegistry &registry);
bool isHloOp(Operation *op);

/// The name by which tables know an op: StableHLO's, without that prefix, whatever the spelling.
/// CHLO and Shardy ops keep their prefixes.
StringRef canonicalHloName(StringRef name);

/// Parses any op's pretty form.
ParseResult parseHloOp(OpAsmParser &parser, OperationState &state);

/// Parses a number, word, string, type, `[list]` or `<name = value, ...>`.
ParseResult parseHloValue(AsmParser &parser, Attribute &value);
/// Parses `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]` into the fields of the generic form.
ParseResult parseConvolutionLayout(AsmParser &parser, NamedAttrList &fields);

} // namespace kina
