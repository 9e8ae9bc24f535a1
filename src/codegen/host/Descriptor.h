// The data by which a library describes itself to its callers and to the runtime.
#pragma once

#include "codegen/host/Library.h"

namespace kina::cpu {

/// Defines `kina_rt_program`.
void describeLibrary(Library &library, ArrayRef<EntryCode> entries);

/// For each top-level step of an initialiser, the constant arguments that nothing reads after it,
/// and the results that nothing writes after it. The results are numbered after the arguments.
DenseMap<const Step *, SmallVector<int64_t>>
findLastUses(const Plan &plan, func::FuncOp initializer, const Signature &signature);

/// The first top-level step of an entry that writes to its state, or null.
const Step *findFirstChangeOfState(const Plan &plan, const Signature &signature);

/// The tensors that a step stores, other than in its regions.
SmallVector<Value> valuesWrittenBy(const Step &step);

} // namespace kina::cpu
