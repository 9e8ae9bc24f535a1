// What `mpirun` tells a process through its environment. None of this needs MPI itself.
#pragma once

namespace kina::rt {

struct Launch {
  /// Without `mpirun`, the only rank of a job of one.
  static Launch find();

  int rank;
  int rankCount;
  int ranksOnHost;
};

/// Whether this is one of several ranks that something other than Open MPI's `mpirun` started.
bool hasForeignLauncher();

/// The cores that this host's ranks have between them, as far as affinity tells. `ownCores` are
/// those that this process may use.
int coresOfHost(int ownCores);

/// Unless told otherwise, `mpirun` binds each rank of a small job to a single core. This undoes
/// such a binding, for the calling thread and those that it starts, if it would leave cores idle.
void widenDefaultBinding();

} // namespace kina::rt
