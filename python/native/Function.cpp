#include "Function.h"

#include "Call.h"
#include "OpenMp.h"
#include "Results.h"

#include <algorithm>

namespace kina::python {

Function::Function(nb::handle loaded, int entryIndex, nb::object adapter,
                   const nb::list &boundPositions, bool borrows, int threads, int device)
    : libraryObject(nb::borrow(loaded)), adapter(std::move(adapter)),
      library(nb::cast<Library &>(loaded).table()), entryIndex(entryIndex),
      entry(library.entries[entryIndex]), deviceType(nb::cast<Library &>(loaded).deviceType()),
      placeInCall(entry.argument_count), bound(entry.argument_count), borrows(borrows) {
  options.threads = threads;
  options.device = device;
  options.flags = borrows && KINA_OWNS_WEIGHTS(&library) ? KINA_BORROW_CONSTANTS : 0;
  for (nb::handle position : boundPositions)
    placeInCall.at(nb::cast<size_t>(position)) = -1;
  for (int &place : placeInCall)
    place = place < 0 ? place : int(unboundCount++);
  // Now, so that a machine that cannot run the library fails early.
  latest = idleCalls.emplace_back(std::make_unique<Call>(*this)).get();
}

Function::~Function() = default;

void Function::useOpenMp(uintptr_t parallel) {
  options.thread_pool = openMpPool(parallel);
  auto call = std::make_unique<Call>(*this);
  idleCalls.clear();
  latest = idleCalls.emplace_back(std::move(call)).get();
}

nb::list Function::profiles() const {
  nb::list contexts;
  for (const auto &call : idleCalls) {
    nb::list kernels;
    for (const kina_kernel_profile &kernel : call->profile())
      kernels.append(nb::make_tuple(decode(kernel.description), decode(kernel.location),
                                    kernel.flops, kernel.bytes, kernel.runs, kernel.nanoseconds));
    contexts.append(kernels);
  }
  return contexts;
}

/// Borrowed. The stable ABI does not show where a list or a tuple keeps them.
template <typename ListOrTuple>
static std::vector<PyObject *> itemsOf(const ListOrTuple &sequence) {
  std::vector<PyObject *> items;
  items.reserve(sequence.size());
  for (nb::handle item : sequence)
    items.push_back(item.ptr());
  return items;
}

static nb::handle kindOfFirstArray(std::span<PyObject *const> arguments) {
  auto first = std::ranges::find_if(arguments, [](PyObject *value) {
    return !PyLong_Check(value) && !PyFloat_Check(value) && !PyComplex_Check(value);
  });
  return first == arguments.end() ? numpyArrayType() : nb::handle(*first).type();
}

std::shared_ptr<Gpu> Function::gpu() {
  const auto &loaded = nb::cast<Library &>(libraryObject);
  if (!deviceType)
    adapter.attr("reject_no_device")(usesGpu());
  if (!openedGpu)
    openedGpu = std::make_shared<Gpu>(loaded, options);
  return openedGpu;
}

DeviceArray Function::put(nb::handle bytes, int32_t elementType, const nb::tuple &shape) {
  std::vector<int64_t> sizes;
  for (nb::handle size : shape)
    sizes.push_back(nb::cast<int64_t>(size));
  return DeviceArray::upload(gpu(), bytes, elementType, sizes);
}

struct Function::BindingTurn {
  explicit BindingTurn(Function &function) : binder(function.binder) {
    constexpr useconds_t kPause = 200;
    while (binder == getpid())
      withoutGil([] { return usleep(kPause); });
    binder = getpid();
  }
  BindingTurn(const BindingTurn &) = delete;
  ~BindingTurn() { binder = 0; }

  pid_t &binder;
};

/// Has a context to itself while it lasts.
struct Function::Lease {
  explicit Lease(Function &function) : idle(function.idleCalls) {
    if (idle.empty()) {
      BindingTurn turn(function);
      call = std::make_unique<Call>(function);
    } else {
      call = std::move(idle.back());
      idle.pop_back();
    }
  }
  Lease(const Lease &) = delete;
  ~Lease() {
    call->end();
    idle.push_back(std::move(call));
  }

  std::vector<std::unique_ptr<Call>> &idle;
  std::unique_ptr<Call> call;
};

void Function::bind(Lease &lease, Objects arguments) {
  BindingTurn turn(*this);
  if (KINA_OWNS_WEIGHTS(&library) && latest != lease.call.get() && latest->isCurrent(arguments)) {
    lease.call = std::make_unique<Call>(*this);
    return;
  }
  latest = lease.call.get();
  // The others would keep the old weights in memory.
  std::exchange(idleCalls, {}).clear();
  latest->bind(arguments);
}

void Function::rebind(nb::dict values) {
  bool hasSnapshot = false;
  {
    BindingTurn turn(*this);
    for (auto [position, value] : values) {
      auto i = nb::cast<size_t>(position);
      bound.at(i) = nb::borrow(value);
      hasSnapshot |= !borrows && entry.arguments[i].flags & KINA_PARAMETER_CONSTANT;
    }
    values.clear();
    ++generation;
  }
  if (!hasSnapshot)
    return;
  if (Lease lease(*this); !lease.call->isCurrent({}))
    bind(lease, {});
}

template <typename Visit>
void Function::forEachIdleCall(Visit visit) {
  // All are taken first, as visiting one may release the GIL.
  std::deque<Lease> leases;
  while (!idleCalls.empty())
    leases.emplace_front(*this);
  for (Lease &lease : leases)
    visit(*lease.call);
}

void Function::wait() {
  forEachIdleCall([](Call &call) { call.wait(); });
}

nb::tuple Function::bytesMoved() {
  int64_t uploaded = 0, downloaded = 0;
  auto add = [&](const kina_device &device) {
    uploaded += device.bytes_uploaded;
    downloaded += device.bytes_downloaded;
  };
  add(gpu()->device);
  forEachIdleCall([&](Call &call) { add(call.device()); });
  return nb::make_tuple(uploaded, downloaded);
}

nb::list Function::run(Objects arguments, nb::handle out, nb::handle kind, Place place) {
  std::vector<PyObject *> destinations;
  if (!out.is_none())
    destinations = itemsOf(nb::borrow<nb::tuple>(out));
  if (arguments.size() != unboundCount)
    adapter.attr("reject_count")("argument", unboundCount, arguments.size());
  if (!out.is_none() && std::cmp_not_equal(destinations.size(), entry.result_count))
    adapter.attr("reject_count")("`out` array", entry.result_count, destinations.size());

  Lease lease(*this);
  if (!lease.call->isCurrent(arguments))
    bind(lease, arguments);
  nb::handle firstOnDevice = lease.call->takeArguments(arguments);
  bool isPublic = !kind,
       isOnDevice = place == Place::Device || (place == Place::Any && firstOnDevice);
  if (isPublic && isOnDevice)
    kind = firstOnDevice ? firstOnDevice.type() : nb::type<DeviceArray>();
  else if (isPublic)
    kind = kindOfFirstArray(arguments);
  lease.call->prepareResults(destinations, kind, isOnDevice);
  if (isPublic && !out.is_none())
    lease.call->checkOverlap();
  nb::list results = lease.call->run();
  if (lease.call->needsFinishing())
    adapter.attr("finish")(results, kind, out);
  return results;
}

nb::object Function::call(const nb::tuple &arguments, nb::handle out, Place place) {
  nb::object destinations = nb::borrow(out);
  if (!out.is_none())
    destinations = nb::isinstance<nb::tuple>(out) || nb::isinstance<nb::list>(out)
                       ? nb::tuple(out)
                       : nb::make_tuple(out);
  nb::list results = run(itemsOf(arguments), destinations, /*kind=*/{}, place);
  if (results.size() > 1)
    return nb::tuple(results);
  return results.size() == 1 ? nb::object(results[0]) : nb::none();
}

nb::list Function::callFlat(const nb::list &arguments, nb::handle out, nb::handle kind,
                            bool isOnDevice) {
  nb::object destinations = out.is_none() ? nb::borrow(out) : nb::tuple(out);
  return run(itemsOf(arguments), destinations, kind, isOnDevice ? Place::Device : Place::Host);
}

} // namespace kina::python
