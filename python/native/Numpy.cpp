#include "Numpy.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>

namespace kina::python {

static PyArray_Descr *dtypes[kElementTypeCount];

nb::list importNumpy() {
  if (PyArray_ImportNumPyAPI() != 0)
    throw nb::python_error();
  nb::module_::import_("ml_dtypes"); // It adds its names to NumPy's.
  nb::list elements;
  for (const rt::ElementInfo &element : rt::kElements) {
    nb::object dtype = nb::module_::import_("numpy").attr("dtype")(element.numpyName);
    dtypes[elements.size()] = reinterpret_cast<PyArray_Descr *>(dtype.inc_ref().ptr());
    elements.append(nb::make_tuple(dtype, element.name, element.safetensorsName, element.bits));
  }
  return elements;
}

nb::handle numpyArrayType() { return &PyArray_Type; }

std::optional<nb::dlpack::dltensor> viewNumpyArray(nb::handle value,
                                                   const kina_parameter &parameter, Intent intent) {
  auto *array = reinterpret_cast<PyArrayObject *>(value.ptr());
  if (!PyArray_Check(value.ptr()) || PyArray_DESCR(array) != dtypes[parameter.element_type] ||
      !PyArray_IS_C_CONTIGUOUS(array) || (intent == Intent::Write && !PyArray_ISWRITEABLE(array)))
    return std::nullopt;
  return nb::dlpack::dltensor{PyArray_DATA(array), kCpu, PyArray_NDIM(array), dlpackType(parameter),
                              PyArray_DIMS(array)};
}

nb::object wrapInNumpyArray(void *data, int32_t elementType, Sizes sizes, nb::object owner) {
  PyArray_Descr *dtype = dtypes[elementType];
  nb::handle(reinterpret_cast<PyObject *>(dtype)).inc_ref();
  nb::object array =
      nb::steal(PyArray_NewFromDescr(&PyArray_Type, dtype, int(sizes.size()), sizes.data(),
                                     /*strides=*/nullptr, data, NPY_ARRAY_CARRAY, nullptr));
  if (!array || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject *>(array.ptr()),
                                      owner.release().ptr()) != 0)
    throw nb::python_error();
  return array;
}

} // namespace kina::python
