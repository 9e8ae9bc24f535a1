// New Python arrays for a library to fill.
#pragma once

#include "Elements.h"

namespace kina::python {

struct NewArray {
  nb::object object;
  void *data = nullptr;
};

/// Defines the type of what owns the memory of `newNumpyArray`.
void defineMemory(nb::module_ &module);

nb::object toTuple(Sizes sizes);

NewArray newNumpyArray(int32_t elementType, Sizes sizes, size_t bytes);
NewArray newDlpackArray(const ExchangeApi &api, nb::dlpack::dtype type, Sizes sizes, size_t bytes);

} // namespace kina::python
