#include "Results.h"

#include "Numpy.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <sys/mman.h>

namespace kina::python {
namespace {

/// A cache line. JAX copies an array that has less.
constexpr size_t kAlignment = 64;
constexpr size_t kHugePageBytes = size_t(2) << 20;

char *alignUp(char *address, size_t alignment) {
  return address + (alignment - uintptr_t(address) % alignment) % alignment;
}

/// Aligns by hand, because glibc seldom reuses what `aligned_alloc` gave.
struct Memory {
  explicit Memory(size_t bytes, size_t headerBytes = 0)
      : start(static_cast<char *>(std::malloc(headerBytes + kAlignment + bytes)), std::free),
        bytes(bytes) {
    if (!start)
      throw std::bad_alloc();
    data = alignUp(start.get() + headerBytes, kAlignment);
    // Faulting in small pages takes longer than most kernels take to fill them.
    if (char *first = alignUp(data, kHugePageBytes); bytes >= 2 * kHugePageBytes)
      madvise(first, (data + bytes - first) / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  }

  std::unique_ptr<char, void (*)(void *)> start;
  char *data = nullptr;
  size_t bytes;
};

int getBuffer(PyObject *object, Py_buffer *buffer, int flags) {
  const Memory &memory = *nb::inst_ptr<Memory>(object);
  return PyBuffer_FillInfo(buffer, object, memory.data, Py_ssize_t(memory.bytes), 0, flags);
}

} // namespace

void defineMemory(nb::module_ &module) {
  static PyType_Slot slots[] = {{Py_bf_getbuffer, reinterpret_cast<void *>(getBuffer)}, {}};
  nb::class_<Memory> memory(module, "Memory", nb::type_slots(slots));
}

nb::object toTuple(Sizes sizes) {
  nb::object tuple = nb::steal(PyTuple_New(Py_ssize_t(sizes.size())));
  if (!tuple)
    throw nb::python_error();
  for (size_t i = 0; i < sizes.size(); ++i)
    PyTuple_SetItem(tuple.ptr(), Py_ssize_t(i), nb::int_(sizes[i]).release().ptr());
  return tuple;
}

NewArray newNumpyArray(int32_t elementType, Sizes sizes, size_t bytes) {
  Memory memory(bytes);
  void *data = memory.data;
  return {wrapInNumpyArray(data, elementType, sizes, nb::cast(std::move(memory))), data};
}

NewArray newDlpackArray(const ExchangeApi &api, nb::dlpack::dtype type, Sizes sizes, size_t bytes) {
  Memory memory(bytes, sizeof(ManagedTensor) + 2 * sizes.size_bytes());
  auto *managed = reinterpret_cast<ManagedTensor *>(memory.start.release());
  int64_t *shape = reinterpret_cast<int64_t *>(managed + 1), *strides = shape + sizes.size();
  int rank = int(sizes.size());
  std::ranges::copy(sizes, shape);
  fillDenseStrides(sizes, strides);
  *managed = {.major = 1,
              .minor = 1,
              .deleter = [](ManagedTensor *self) { std::free(self); },
              .tensor = {memory.data, kCpu, rank, type, shape, strides}};
  void *object = nullptr;
  if (api.toObject(managed, &object) != 0)
    throw nb::python_error();
  return {nb::steal(static_cast<PyObject *>(object)), memory.data};
}

} // namespace kina::python
