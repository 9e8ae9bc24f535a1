// One entry of a library, called on Python's arrays.
#pragma once

#include "DeviceArray.h"

#include <utility>
#include <vector>

namespace kina::python {

/// Where a call is to leave its results. Any: on the device if an argument is.
enum class Place { Any, Host, Device };

/// Any number of threads may call at once: each takes an idle context, or makes one that shares its
/// weights. The GIL guards the list of those, so there is no lock that a fork could leave taken.
class Function {
public:
  /// `adapter` is a kina._arrays.Adapter, which has the slow paths. Calls leave out the arguments
  /// at the positions `bound`. If it `borrows`, constants are read where they lie, and bound again
  /// when they change; otherwise all of them are among `bound`, and the library takes a snapshot.
  Function(nb::handle library, int entry, nb::object adapter, const nb::list &bound, bool borrows,
           int threads, int device);
  Function(const Function &) = delete;
  ~Function();

  /// The public call: returns None, an array or a tuple.
  nb::object call(const nb::tuple &arguments, nb::handle out, Place place);
  /// Results are of the array type `kind`. `out` is None, or has an array or None for each result.
  nb::list callFlat(const nb::list &arguments, nb::handle out, nb::handle kind, bool isOnDevice);
  /// Copies a bytes-like object to the device.
  DeviceArray put(nb::handle bytes, int32_t elementType, const nb::tuple &shape);
  /// For the work that calls have queued.
  void wait();
  /// To the device, and from it.
  nb::tuple bytesMoved();
  /// Moves new values of bound arguments out of `values`, and binds again: at once for a snapshot,
  /// and otherwise in the next call.
  void rebind(nb::dict values);
  /// A list of kernels for each idle context.
  nb::list profiles() const;
  /// Gives up its own threads for OpenMP's. Comes before any call.
  void useOpenMp(uintptr_t parallel);
  /// Whether a call has left its state half changed since this was last asked.
  bool takeLossOfState() { return std::exchange(hasLostState, false); }

private:
  class Call;
  struct Lease;
  struct BindingTurn;
  using Objects = std::span<PyObject *const>;

  /// A null `kind` is a public call's, which follows the arguments.
  nb::list run(Objects arguments, nb::handle out, nb::handle kind, Place place);
  /// Leaves the lease with a context whose constants are those of these arguments.
  void bind(Lease &lease, Objects arguments);
  bool usesGpu() const {
    return library.flags & (KINA_LIBRARY_USES_VULKAN | KINA_LIBRARY_USES_CUDA);
  }
  /// Opens it on first use.
  std::shared_ptr<Gpu> gpu();
  template <typename Visit>
  void forEachIdleCall(Visit visit);

  nb::object libraryObject, adapter;
  const kina_library &library;
  int entryIndex;
  const kina_entry &entry;
  int32_t deviceType;
  std::shared_ptr<Gpu> openedGpu;
  kina_options options = KINA_DEFAULT_OPTIONS;
  /// For each argument: its place among those of a call, or -1 if it is bound.
  std::vector<int> placeInCall;
  /// The values of the bound ones, but for those that the library has a snapshot of.
  std::vector<nb::object> bound;
  size_t unboundCount = 0;
  bool borrows;
  bool hasLostState = false;
  uint64_t generation = 0;
  /// The one that bound last, whose weights a new one shares. It is never dropped.
  Call *latest = nullptr;
  /// The process in which a thread is binding or is sharing `latest`'s weights, or 0.
  pid_t binder = 0;
  std::vector<std::unique_ptr<Call>> idleCalls;
};

} // namespace kina::python
