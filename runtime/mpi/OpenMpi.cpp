#include "mpi/OpenMpi.h"

#include <dlfcn.h>
#include <stdlib.h>

namespace kina::rt {

/// The name since Open MPI 3.
static constexpr char kLibraryName[] = "libmpi.so.40";

/// Searches the whole process: a program that links MPI has the handles' objects in itself.
template <typename Pointer>
static bool find(const char *name, Pointer &pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(RTLD_DEFAULT, name));
  return pointer;
}

static bool ask(const char *question) {
  int (*function)(int *answer) = nullptr;
  int answer = 0;
  return find(question, function) && function(&answer) == 0 && answer;
}

bool OpenMpi::isStarted() { return ask("MPI_Initialized"); }
bool OpenMpi::isFinalized() { return ask("MPI_Finalized"); }

/// MPI_Finalize waits for the other ranks, which may be waiting for this one. So a process that
/// fails leaves without it, and `mpirun` ends the rest.
static void finalizeOnSuccess(int status, void * /*unused*/) {
  int (*finalize)() = nullptr;
  if (status == 0 && !OpenMpi::isFinalized() && find("MPI_Finalize", finalize))
    finalize();
}

static void finalizeAtExit() {
  // The handler must outlive any dlclose of the library that holds it.
  if (Dl_info self; dladdr(reinterpret_cast<void *>(finalizeOnSuccess), &self))
    dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  on_exit(finalizeOnSuccess, nullptr);
}

bool OpenMpi::start(Message &error) {
  // Global, because Open MPI's plug-ins look for its symbols there.
  if (!dlopen(kLibraryName, RTLD_NOW | RTLD_GLOBAL))
    return error.add("cannot load Open MPI: %s", dlerror());
  int (*initialize)(int *count, char ***arguments, int wanted, int *provided) = nullptr;
  bool isComplete =
      find("ompi_mpi_comm_world", world) && find("ompi_mpi_errors_return", errorsReturn) &&
      find("ompi_mpi_op_sum", sum) && find("ompi_mpi_op_max", maximum) &&
      find("ompi_mpi_uint8_t", integers[0]) && find("ompi_mpi_uint16_t", integers[1]) &&
      find("ompi_mpi_uint32_t", integers[2]) && find("ompi_mpi_uint64_t", integers[3]) &&
      find("ompi_mpi_float", float32) && find("ompi_mpi_double", float64) &&
      find("MPI_Init_thread", initialize) && find("MPI_Error_string", errorString) &&
      find("MPI_Comm_dup", duplicate) && find("MPI_Comm_set_errhandler", setErrorHandler) &&
      find("MPI_Comm_free", freeCommunicator) && find("MPI_Comm_group", groupOf) &&
      find("MPI_Group_incl", subgroup) && find("MPI_Group_free", freeGroup) &&
      find("MPI_Comm_create_group", communicatorOf) && find("MPI_Allreduce", allReduce) &&
      find("MPI_Reduce_scatter_block", reduceScatter) && find("MPI_Allgather", allGather) &&
      find("MPI_Alltoall", allToAll) && find("MPI_Bcast", broadcast) &&
      find("MPI_Sendrecv", sendAndReceive);
  if (!isComplete)
    return error.add("cannot use %s: %s", kLibraryName, dlerror());
  if (isFinalized())
    return error.add("this process has already called MPI_Finalize");
  if (isStarted())
    return true;
  constexpr int kOneThreadAtATime = 2; // MPI_THREAD_SERIALIZED
  int provided = 0;
  if (initialize(nullptr, nullptr, kOneThreadAtATime, &provided) != 0)
    return error.add("cannot start MPI");
  finalizeAtExit();
  return true;
}

bool OpenMpi::check(int result, Message &error) const {
  if (result == 0)
    return true;
  char text[512] = {}; // Twice MPI_MAX_ERROR_STRING.
  int length = 0;
  errorString(result, text, &length);
  return error.add("%s", text);
}

} // namespace kina::rt
