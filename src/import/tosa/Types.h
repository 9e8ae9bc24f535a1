#pragma once

#include "support/Mlir.h"

namespace kina {

/// The integer type that holds a quantised element. Any other type stays as it is.
Type storageType(Type element);

/// If the module holds TOSA, replaces the types that core IR lacks: a quantised type by its
/// storage, i48 by i64, and a shape by a tuple of indices. The module is then fit only for import.
void replaceTosaTypes(ModuleOp module);

} // namespace kina
