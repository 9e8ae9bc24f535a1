// kina._native loads and calls compiled libraries. It holds no compiler, so it cannot clash with
// the LLVM in JAX or Triton. kina/_native.pyi has its types.
#include "Function.h"
#include "Results.h"

using namespace kina::python;
using namespace nb::literals;

NB_MODULE(_native, module) { // NOLINT(performance-unnecessary-value-param)
  // Functions that are still alive when Python exits are no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = KINA_VERSION;
  defineMemory(module);
  nb::class_<Library>(module, "Library")
      .def(nb::init<const char *>())
      .def("entries", &Library::describeEntries);
  nb::class_<Function>(module, "Function")
      .def(nb::init<nb::handle, int, nb::object, const nb::dict &, int, int>())
      .def("__call__", &Function::call, "arguments"_a, "out"_a = nb::none())
      .def("_call_flat", &Function::callFlat, "arguments"_a, "out"_a.none(), "kind"_a)
      .def("rebind", &Function::rebind,
           "Makes the next call read the constant arguments again, after a change in place.");
}
