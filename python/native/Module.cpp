// kina._native loads and calls compiled libraries. It holds no compiler, so it cannot clash with
// the LLVM in JAX or Triton. kina/_native.pyi has its types.
#include "Function.h"
#include "Gguf.h"
#include "Numpy.h"
#include "Results.h"
#include "XlaProgram.h"

#include <nanobind/stl/shared_ptr.h>

using namespace kina::python;
using namespace nb::literals;

static Place toPlace(PyObject *word) {
  if (!word || word == Py_None)
    return Place::Any;
  for (auto [name, place] : {std::pair("host", Place::Host), {"device", Place::Device}})
    if (PyUnicode_Check(word) && PyUnicode_CompareWithASCIIString(word, name) == 0)
      return place;
  PyErr_Format(PyExc_ValueError, "`place` is %R, but must be 'host' or 'device'", word);
  throw nb::python_error();
}

/// A slot, because a method with `*arguments` would add a third to the cost of a small call.
static PyObject *callFunction(PyObject *self, PyObject *arguments, PyObject *keywords) try {
  PyObject *out = keywords ? PyDict_GetItemString(keywords, "out") : nullptr;
  PyObject *place = keywords ? PyDict_GetItemString(keywords, "place") : nullptr;
  if (keywords && PyDict_Size(keywords) > (out ? 1 : 0) + (place ? 1 : 0))
    throw nb::type_error("arguments are passed by position; the keywords are `out` and `place`");
  if (!nb::inst_ready(self))
    throw nb::type_error("the function is not initialised");
  Function &function = *nb::inst_ptr<Function>(self);
  return function.call(nb::borrow<nb::tuple>(arguments), out ? out : Py_None, toPlace(place))
      .release()
      .ptr();
} catch (nb::python_error &error) {
  error.restore();
  return nullptr;
} catch (const std::bad_alloc &) {
  return PyErr_NoMemory();
} catch (const nb::builtin_exception &error) {
  return PyErr_Format(PyExc_TypeError, "%s", error.what());
} catch (const std::runtime_error &error) {
  return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
} catch (const std::exception &error) {
  return PyErr_Format(PyExc_SystemError, "%s", error.what());
}

NB_MODULE(_native, module) { // NOLINT(performance-unnecessary-value-param)
  // Functions that are still alive when Python exits are no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = KINA_VERSION;
  module.attr("elements") = importNumpy();
  defineMemory(module);
  defineDeviceArray(module);
  defineGguf(module);
  nb::class_<Library>(module, "Library")
      .def(nb::init<const char *>())
      .def("entries", &Library::describeEntries)
      .def("expectations", &Library::expectations)
      .def("owns_weights", &Library::ownsWeights)
      .def("device_type", &Library::deviceType);
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void *>(callFunction)}, {}};
  nb::class_<Function>(module, "Function", nb::type_slots(slots))
      .def(nb::init<nb::handle, int, nb::object, const nb::list &, bool, int, int>())
      .def("_call_flat", &Function::callFlat, "arguments"_a, "out"_a.none(), "kind"_a,
           "on_device"_a = false)
      .def("_put", &Function::put)
      .def("wait", &Function::wait, "Returns when the GPU has done the work of the calls so far.")
      .def("bytes_moved", &Function::bytesMoved, "The bytes copied to the GPU so far, and from it.")
      .def("_profiles", &Function::profiles)
      .def("_use_openmp", &Function::useOpenMp)
      .def("_take_loss_of_state", &Function::takeLossOfState)
      .def("_rebind", &Function::rebind);
  nb::class_<XlaProgram>(module, "XlaProgram")
      .def_static("create", &XlaProgram::create, "library"_a, "callbacks"_a.none(), "threads"_a,
                  "device"_a, "may_be_stopped"_a)
      .def("handle", &XlaProgram::handle)
      .def_static("handler",
                  [] { return nb::capsule(reinterpret_cast<void *>(&XlaProgram::handler)); });
}
