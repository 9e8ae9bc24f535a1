// Where the IR keeps what a program asks of its checkpoints, as kina/expectations.h
// spells that.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace kina {

/// String attribute. On a `kina.load`, it is about that file; on the module, about the parameters.
constexpr llvm::StringLiteral kExpectsAttr = "kina.expects";

inline std::string expectationsOf(mlir::Operation *op) {
  auto text = op->getAttrOfType<mlir::StringAttr>(kExpectsAttr);
  return text ? text.str() : "";
}

inline void addExpectations(mlir::Operation *op, const llvm::Twine &lines) {
  op->setAttr(kExpectsAttr, mlir::StringAttr::get(op->getContext(), expectationsOf(op) + lines));
}

} // namespace kina
