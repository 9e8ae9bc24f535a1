// The command as one rank of a job that `mpirun` started. Alone, it is rank 0.
#pragma once

#include "llvm/Support/Error.h"

namespace kina::cli {

/// Whether this is the rank that prints, writes and checks the results.
bool isFirstRank();

/// Rank 0's value, if the program has joined a job: its ranks must then decide alike.
llvm::Expected<int64_t> valueOfFirstRank(int64_t value);

/// Most errors strike every rank. Before reporting one, the others wait until `mpirun` has had time
/// to end them for rank 0's.
void deferToFirstRank();
/// The line that follows an error on another rank; empty on the first.
std::string rankNote();

} // namespace kina::cli
