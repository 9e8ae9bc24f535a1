// The data by which a library describes itself to its callers and to the runtime.
#pragma once

#include "codegen/cpu/Library.h"

namespace kina::cpu {

/// Defines `kina_rt_program`.
void describeLibrary(Library &library, ArrayRef<EntryCode> entries);

/// For each top-level step of an initialiser, the constant arguments that nothing reads after it.
DenseMap<const Step *, SmallVector<int64_t>>
findLastReads(const Plan &plan, func::FuncOp initializer, const Signature &signature);

} // namespace kina::cpu
