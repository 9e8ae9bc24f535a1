#include "Loan.h"

#include "DeviceArray.h"

#include <cstring>
#include <string_view>
#include <utility>

namespace kina::python {

using enum nb::dlpack::dtype_code;

static nb::handle intern(const char *name) { return PyUnicode_InternFromString(name); }

/// Whoever cannot borrow an array copies it, or says what is wrong with it.
static bool forgetError() {
  if (!PyErr_ExceptionMatches(PyExc_Exception))
    throw nb::python_error();
  PyErr_Clear();
  return false;
}

static const ExchangeApi *findExchangeApi(nb::handle type) {
  static const nb::handle name = intern("__dlpack_c_exchange_api__");
  constexpr const char *kCapsuleName = "dlpack_exchange_api";
  nb::object capsule = nb::getattr(type, name, nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kCapsuleName))
    return nullptr;
  const auto *api = static_cast<ExchangeApi *>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  return api->major == 1 ? api : nullptr;
}

const ExchangeApi *exchangeApiOf(nb::handle type) {
  // Holding the type keeps another from taking its address.
  static nb::handle lastType;
  static const ExchangeApi *lastApi = nullptr;
  if (type.is(lastType))
    return lastApi;
  const ExchangeApi *api = findExchangeApi(type);
  if (api) {
    lastApi = api;
    std::exchange(lastType, type.inc_ref()).dec_ref();
  }
  return api;
}

/// From the notation of Python's `struct`. Has no bits for what Kina has no type for.
static nb::dlpack::dtype typeOf(const Py_buffer &buffer) {
  std::string_view format = buffer.format ? buffer.format : "B";
  if (format.find_first_of("@=<") == 0)
    format.remove_prefix(1);
  size_t bits = 8 * buffer.itemsize;
  if (format == "Zf" || format == "Zd")
    return nb::dlpack::dtype{uint8_t(Complex), uint8_t(bits), 1};
  constexpr std::pair<std::string_view, nb::dlpack::dtype_code> kLetters[] = {
      {"fde", Float}, {"ilqhb", Int}, {"ILQHB", UInt}, {"?", Bool}};
  for (auto [letters, code] : kLetters)
    if (format.size() == 1 && letters.find(format[0]) != letters.npos)
      return nb::dlpack::dtype{uint8_t(code), uint8_t(bits), 1};
  return {};
}

static bool isDense(const nb::dlpack::dltensor &tensor) {
  int64_t stride = 1;
  for (int dim = tensor.ndim - 1; tensor.strides && dim >= 0; stride *= tensor.shape[dim--])
    if (tensor.shape[dim] != 1 && tensor.strides[dim] != stride)
      return false;
  return true;
}

/// PyTorch negates and conjugates lazily, and DLPack shows the memory from before that.
static bool isLazyView(nb::handle value, const kina_parameter &parameter) {
  static const nb::handle isNegated = intern("is_neg"), isConjugated = intern("is_conj");
  auto says = [&](nb::handle method) {
    nb::object answer = nb::steal(PyObject_CallMethodObjArgs(value.ptr(), method.ptr(), nullptr));
    return answer ? answer.is(Py_True) : forgetError();
  };
  return says(isNegated) || (dlpackType(parameter).code == uint8_t(Complex) && says(isConjugated));
}

bool Loan::accept(const nb::dlpack::dltensor &tensor, const kina_parameter &parameter) {
  nb::dlpack::dtype type = dlpackType(parameter);
  where = tensor.device;
  if ((isOnDevice() && where.device_type != deviceType) || tensor.dtype != type ||
      tensor.ndim != parameter.rank)
    return false;
  sizes.assign(tensor.shape, tensor.shape + tensor.ndim);
  bool isEmpty = false;
  for (int dim = 0; dim < tensor.ndim; ++dim) {
    if (parameter.sizes[dim] != KINA_DYNAMIC && parameter.sizes[dim] != sizes[dim])
      return false;
    isEmpty |= sizes[dim] == 0;
  }
  if (isEmpty) {
    data = number; // Null would say that a constant keeps its last value.
    return true;
  }
  if (!tensor.data)
    return false;
  data = static_cast<char *>(tensor.data) + tensor.byte_offset;
  return isDense(tensor) && uintptr_t(data) % ((type.bits + 7) / 8) == 0;
}

bool Loan::borrowNumber(nb::handle value, const kina_parameter &parameter) {
  auto keep = [&](auto element) {
    data = std::memcpy(number, &element, sizeof(element));
    return true;
  };
  if (PyFloat_CheckExact(value.ptr())) {
    double real = PyFloat_AsDouble(value.ptr());
    return (parameter.element_type == KINA_F32 && keep(float(real))) ||
           (parameter.element_type == KINA_F64 && keep(real));
  }
  int overflow = 0;
  int64_t integer = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  return !overflow && ((parameter.element_type == KINA_I64 && keep(integer)) ||
                       (parameter.element_type == KINA_I32 && std::in_range<int32_t>(integer) &&
                        keep(int32_t(integer))));
}

bool Loan::borrowBuffer(nb::handle value, const kina_parameter &parameter, Intent intent) {
  if (PyObject_GetBuffer(value.ptr(), &buffer, PyBUF_RECORDS_RO) != 0) {
    buffer.obj = nullptr;
    // JAX's bfloat16, for one, has no such format.
    return forgetError() || borrowDlpack(value, parameter, intent);
  }
  static_assert(std::is_same_v<Py_ssize_t, int64_t>);
  return (intent == Intent::Read || !buffer.readonly) && PyBuffer_IsContiguous(&buffer, 'C') &&
         accept({buffer.buf, kCpu, buffer.ndim, typeOf(buffer), buffer.shape}, parameter);
}

/// What to tell `__dlpack__`: None on the CPU, -1 for no ordering, and 1 for the default stream.
nb::object Loan::streamFor(nb::handle value, const ExchangeApi *api) const {
  if (deviceType != kCuda)
    return nb::none();
  nb::object device = nb::steal(PyObject_CallMethod(value.ptr(), "__dlpack_device__", nullptr));
  if (!device)
    forgetError();
  if (!device || !nb::isinstance<nb::tuple>(device) || !device[0].equal(nb::int_(kCuda)))
    return nb::none();
  return nb::int_(api && api->currentStream ? -1 : 1);
}

bool Loan::takeCapsule(nb::handle value, nb::handle stream) {
  nb::object capsule;
  nb::dict keywords;
  if (!stream.is_none())
    keywords["stream"] = stream;
  try {
    capsule = value.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 1), **keywords);
  } catch (nb::python_error &error) {
    error.restore();
    if (!PyErr_ExceptionMatches(PyExc_TypeError))
      return forgetError();
    PyErr_Clear(); // It is from before DLPack 1.
    nb::object method = nb::getattr(value, "__dlpack__");
    capsule = nb::steal(PyObject_Call(method.ptr(), nb::tuple().ptr(), keywords.ptr()));
    if (!capsule)
      return forgetError();
  }
  auto take = [&]<typename T>(T *&tensor, const char *name, const char *usedName) {
    if (!PyCapsule_IsValid(capsule.ptr(), name))
      return false;
    tensor = static_cast<T *>(PyCapsule_GetPointer(capsule.ptr(), name));
    PyCapsule_SetName(capsule.ptr(), usedName);
    return true;
  };
  return take(managed, "dltensor_versioned", "used_dltensor_versioned") ||
         take(legacy, "dltensor", "used_dltensor");
}

bool Loan::borrowDlpack(nb::handle value, const kina_parameter &parameter, Intent intent) {
  if (isLazyView(value, parameter))
    return false;
  const ExchangeApi *api = exchangeApiOf(value.type());
  framework = deviceType == kCuda && api && api->currentStream ? api : nullptr;
  // A plain view has no flags, so it cannot say whether it may be written.
  if (api && api->viewObject && intent == Intent::Read) {
    array = nb::borrow(value);
    nb::dlpack::dltensor tensor;
    return api->viewObject(value.ptr(), &tensor) == 0 ? accept(tensor, parameter) : forgetError();
  }
  if (!takeCapsule(value, streamFor(value, api)))
    return false;
  // The old form cannot say that its memory is not to be written.
  if (legacy)
    return intent == Intent::Read && accept(legacy->tensor, parameter);
  uint64_t unwritable = ManagedTensor::kReadOnly | ManagedTensor::kCopied;
  return managed->major == 1 && (intent == Intent::Read || !(managed->flags & unwritable)) &&
         accept(managed->tensor, parameter);
}

bool Loan::borrow(nb::handle value, const kina_parameter &parameter, Intent intent) {
  release();
  if (PyFloat_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr()))
    return parameter.rank == 0 && intent == Intent::Read && borrowNumber(value, parameter);
  if (deviceType && nb::isinstance<DeviceArray>(value)) {
    array = nb::borrow(value);
    return nb::inst_ready(value) && accept(nb::inst_ptr<DeviceArray>(value)->view(), parameter);
  }
  if (isPacked(parameter))
    return false;
  if (auto tensor = viewNumpyArray(value, parameter, intent)) {
    array = nb::borrow(value);
    return accept(*tensor, parameter);
  }
  bool isTaken = PyObject_CheckBuffer(value.ptr()) ? borrowBuffer(value, parameter, intent)
                                                   : borrowDlpack(value, parameter, intent);
  // Another library's address on a Vulkan device would mean nothing to Kina's.
  return isTaken && where.device_type != kVulkan;
}

void Loan::borrowBytes(nb::handle bytes, nb::handle givenSizes, const kina_parameter &parameter) {
  release();
  for (nb::handle size : givenSizes)
    sizes.push_back(nb::cast<int64_t>(size));
  if (PyObject_GetBuffer(bytes.ptr(), &buffer, PyBUF_SIMPLE) != 0) {
    buffer.obj = nullptr;
    throw nb::python_error();
  }
  if (std::cmp_not_equal(sizes.size(), parameter.rank) ||
      std::cmp_not_equal(buffer.len, bytesOf(parameter, sizes)))
    throw std::logic_error("an array's bytes disagree with its sizes");
  data = buffer.len > 0 ? buffer.buf : number;
}

template <typename Managed>
static void giveBack(Managed *tensor) {
  if (tensor && tensor->deleter)
    tensor->deleter(tensor);
}

std::shared_ptr<void> Loan::takeDlpackTensor() {
  if (managed)
    return {std::exchange(managed, nullptr), giveBack<ManagedTensor>};
  if (legacy)
    return {std::exchange(legacy, nullptr), giveBack<LegacyManagedTensor>};
  return nullptr;
}

void Loan::release() {
  data = nullptr;
  sizes.clear();
  where = kCpu;
  framework = nullptr;
  array.reset();
  if (buffer.obj)
    PyBuffer_Release(&buffer);
  giveBack(std::exchange(managed, nullptr));
  giveBack(std::exchange(legacy, nullptr));
}

} // namespace kina::python
