#include "Call.h"

#include <algorithm>

namespace kina::python {

Function::Call::Call(Function &function)
    : function(function), entry(function.entry), argumentLoans(entry.argument_count),
      resultLoans(entry.result_count), arguments(entry.argument_count), results(entry.result_count),
      resultSizes(entry.result_count), arrays(entry.result_count),
      context(function.library, function.options, Context::Sharing::Weights,
              function.latest ? &function.latest->context : nullptr) {
  if (function.latest && KINA_OWNS_WEIGHTS(&function.library)) {
    borrowed = function.latest->borrowed;
    generation = function.latest->generation;
  }
  for (int i = 0; i < entry.result_count; ++i) {
    const kina_parameter &result = entry.results[i];
    resultSizes[i].assign(result.sizes, result.sizes + result.rank);
    results[i].sizes = resultSizes[i].data();
    hasDynamicResults |= result.bytes == KINA_DYNAMIC;
  }
  for (auto *loans : {&argumentLoans, &resultLoans})
    for (Loan &loan : *loans)
      loan.deviceType = function.deviceType;
}

void Function::Call::useDevice() {
  if (deviceCall)
    return;
  std::shared_ptr<Gpu> gpu = function.gpu();
  context.device(); // So that the library does not repeat the warning.
  deviceCall.emplace(std::move(gpu), function.entryIndex);
}

void Function::Call::checkDevice(const Loan &loan, const char *noun, int i) {
  if (!loan.isOnDevice())
    return;
  useDevice();
  if (int own = deviceCall->gpu->device.number; loan.where.device_id != own)
    function.adapter.attr("reject_device")(noun, i, loan.where.device_id, own);
}

nb::handle Function::Call::valueOf(int i, Objects given) const {
  int place = function.placeInCall[i];
  return place < 0 ? function.bound[i].ptr() : given[place];
}

const Loan &Function::Call::loanOf(int i) const {
  return borrowed && isConstant(i) ? borrowed->loans[i] : argumentLoans[i];
}

bool Function::Call::isCurrent(Objects given) const {
  if (generation != function.generation || (function.borrows && !borrowed))
    return false;
  for (int i = 0; borrowed && i < entry.argument_count; ++i)
    if (isConstant(i) && function.placeInCall[i] >= 0 &&
        !borrowed->watches[i].holds(valueOf(i, given)))
      return false;
  return true;
}

Watch Function::Call::watch(int i, nb::handle value, bool isCopy) const {
  uint32_t flags = entry.arguments[i].flags;
  // What only calls read, and read where it lies, cannot be out of date. A GPU reads an upload.
  bool isKept = flags & KINA_PARAMETER_READ_BY_BINDING ||
                (flags & KINA_PARAMETER_READ_BY_CALLS && (isCopy || function.usesGpu()));
  return isKept ? Watch(value, function.adapter.attr("find_memory")(value)) : Watch(value);
}

void Function::Call::bind(Objects given) {
  wait(); // Queued work may read the old ones.
  borrowed = nullptr;
  auto taken = std::make_shared<Borrowed>(entry.argument_count);
  std::ranges::fill(arguments, kina_tensor{});
  for (int i = 0; i < entry.argument_count; ++i) {
    nb::handle value = isConstant(i) ? valueOf(i, given) : nb::handle();
    if (!value)
      continue;
    taken->loans[i].deviceType = function.deviceType;
    // Assigning to a PyTorch tensor's `data` frees its memory, unless another tensor has that.
    bool isInPlace =
        takeArgument(i, nb::hasattr(value, "detach") ? value.attr("detach")() : nb::borrow(value),
                     taken->loans[i]);
    if (function.placeInCall[i] >= 0)
      taken->watches[i] = watch(i, value, !isInPlace);
    else if (!function.borrows)
      function.bound[i].reset();
  }
  // A loan is then the last owner of what came from a file.
  if (!function.borrows)
    context.onConstantRead = [weak = std::weak_ptr(taken)](int32_t i) {
      if (auto alive = weak.lock())
        alive->loans[i].release();
    };
  if (deviceCall)
    deviceCall->bind(context, taken->loans, arguments);
  else
    context.invoke(&kina_library::bind_constants, function.entryIndex, arguments.data());
  generation = function.generation;
  if (function.borrows)
    borrowed = std::move(taken);
}

nb::handle Function::Call::takeArguments(Objects given) {
  nb::handle firstOnDevice;
  for (int i = 0; i < entry.argument_count; ++i) {
    if (isConstant(i))
      arguments[i] = {};
    else
      takeArgument(i, valueOf(i, given), argumentLoans[i]);
    if (!firstOnDevice && function.placeInCall[i] >= 0 && loanOf(i).isOnDevice())
      firstOnDevice = valueOf(i, given);
  }
  return firstOnDevice;
}

bool Function::Call::takeArgument(int i, nb::handle value, Loan &loan) {
  bool isInPlace = loan.borrow(value, entry.arguments[i], Intent::Read);
  if (!isInPlace) {
    nb::object converted = function.adapter.attr("convert")(i, value);
    if (nb::isinstance<nb::tuple>(converted))
      loan.borrowBytes(converted[0], converted[1], entry.arguments[i]);
    else if (!loan.borrow(converted, entry.arguments[i], Intent::Read))
      function.adapter.attr("reject_layout")(i);
  }
  checkDevice(loan, "argument", i);
  arguments[i] = {loan.data, loan.sizes.data()};
  return isInPlace;
}

void Function::Call::prepareResults(Objects out, nb::handle kind, bool areOnDevice) {
  areResultsOnDevice = areOnDevice;
  bool isNumpy = kind.is(numpyArrayType());
  resultApi = isNumpy || areOnDevice ? nullptr : exchangeApiOf(kind);
  hasStandIns = !isNumpy && !areOnDevice && !resultApi;
  if (areOnDevice)
    useDevice();
  if (hasDynamicResults)
    context.invoke(&kina_library::result_sizes, function.entryIndex, arguments.data(),
                   results.data());
  for (int i = 0; i < entry.result_count; ++i) {
    results[i].data = nullptr;
    results[i].capacity = 0;
    if (!out.empty() && out[i] != Py_None)
      takeResult(i, out[i], Intent::Write);
    else if (areOnDevice)
      allocateOnDevice(i, kind);
    else if (std::ranges::count(resultSizes[i], KINA_DYNAMIC) == 0)
      allocateOnHost(i);
  }
}

void Function::Call::takeResult(int i, nb::handle value, Intent intent) {
  Loan &loan = resultLoans[i];
  if (!loan.borrow(value, entry.results[i], intent) || loan.sizes != resultSizes[i])
    function.adapter.attr("reject_out")(i, toTuple(resultSizes[i]));
  checkDevice(loan, "`out` for result", i);
  if (loan.isOnDevice() && nb::isinstance<DeviceArray>(value))
    ++nb::cast<DeviceArray &>(value).writes;
  arrays[i] = {nb::borrow(value), loan.data};
  results[i].data = loan.data;
  results[i].capacity = int64_t(bytesOf(entry.results[i], loan.sizes));
}

void Function::Call::allocateOnHost(int i) {
  const kina_parameter &result = entry.results[i];
  auto bytes = int64_t(bytesOf(result, resultSizes[i]));
  if (isPacked(result))
    arrays[i] = newNumpyArray(KINA_U8, {&bytes, 1}, bytes);
  else if (resultApi)
    arrays[i] = newDlpackArray(*resultApi, dlpackType(result), resultSizes[i], bytes);
  else
    arrays[i] = newNumpyArray(result.element_type, resultSizes[i], bytes);
  results[i].data = arrays[i].data;
  results[i].capacity = bytes;
}

/// Leaves it to the library, unless the arrays' framework has an allocator for us.
void Function::Call::allocateOnDevice(int i, nb::handle kind) {
  if (kind.is(nb::type<DeviceArray>()))
    return;
  if (!kind.is(allocatedKind)) {
    allocators = function.adapter.attr("allocators")(kind, deviceCall->gpu->device.number);
    allocatedKind = nb::borrow(kind);
  }
  nb::object allocate = allocators[i];
  if (allocate.is_none() || std::ranges::count(resultSizes[i], KINA_DYNAMIC) > 0)
    hasStandIns = true;
  else // It is new, so there is no need to ask whether it may be written.
    takeResult(i, allocate(toTuple(resultSizes[i])), Intent::Read);
}

void Function::Call::checkOverlap() const {
  for (int i = 0; i < entry.result_count; ++i) {
    if (!resultLoans[i].data)
      continue;
    auto overlaps = [&](const Loan &other, const kina_parameter &parameter) {
      auto mine = uintptr_t(results[i].data), theirs = uintptr_t(other.data);
      return other.data && other.isOnDevice() == resultLoans[i].isOnDevice() &&
             std::max(mine, theirs) <
                 std::min(mine + results[i].capacity, theirs + bytesOf(parameter, other.sizes));
    };
    for (int j = 0; j < i; ++j)
      if (overlaps(resultLoans[j], entry.results[j]))
        function.adapter.attr("reject_overlap")(i, "result", j);
    for (int j = 0; j < entry.argument_count; ++j)
      if (overlaps(loanOf(j), entry.arguments[j]) &&
          (entry.arguments[j].donated_to != i || arguments[j].data != results[i].data))
        function.adapter.attr("reject_overlap")(i, "argument", j);
  }
}

nb::list Function::Call::run() {
  try {
    if (deviceCall)
      deviceCall->call(context, argumentLoans, arguments, resultLoans, results, areResultsOnDevice);
    else
      context.invoke(&kina_library::call, function.entryIndex, arguments.data(), results.data());
  } catch (...) {
    function.hasLostState |= context.hasLostState();
    throw;
  }
  nb::list values;
  for (int i = 0; i < entry.result_count; ++i)
    values.append(finishResult(i));
  return values;
}

nb::object Function::Call::finishResult(int i) {
  const kina_parameter &result = entry.results[i];
  if (resultLoans[i].isOnDevice())
    return arrays[i].object;
  if (!arrays[i].object && areResultsOnDevice)
    return nb::cast(
        DeviceArray(deviceCall->gpu, results[i].data, result.element_type, resultSizes[i]));
  if (!arrays[i].object) { // Its sizes depend on data, so it is in the context's memory.
    const void *elements = results[i].data;
    allocateOnHost(i);
    std::copy_n(static_cast<const char *>(elements), results[i].capacity,
                static_cast<char *>(arrays[i].data));
  } else if (results[i].data != arrays[i].data && results[i].capacity > 0) {
    throw std::logic_error("the library did not use the memory for its result");
  }
  if (isPacked(result))
    return function.adapter.attr("unpack")(i, arrays[i].object, toTuple(resultSizes[i]));
  return arrays[i].object;
}

void Function::Call::end() {
  for (Loan &loan : argumentLoans)
    loan.release();
  for (int i = 0; i < entry.result_count; ++i) {
    resultLoans[i].release();
    arrays[i] = {};
  }
}

void Function::Call::wait() {
  if (!deviceCall)
    return;
  context.invoke(&kina_library::wait);
  deviceCall->returnLoans();
}

} // namespace kina::python
