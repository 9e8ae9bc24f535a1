#include "Library.h"

#include "Results.h"

#include <cstring>
#include <dlfcn.h>
#include <string>

namespace kina::python {

/// `type` is the name of a class in kina._errors.
[[noreturn]] static void raise(const char *type, const std::string &message) {
  // A message may have been cut in the middle of a character.
  nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message.data(), Py_ssize_t(message.size()), "replace"));
  nb::object exception = nb::module_::import_("kina._errors").attr(type);
  PyErr_SetObject(exception.ptr(), text.ptr());
  throw nb::python_error();
}

Library::Library(const char *path) : handle(dlopen(path, RTLD_NOW | RTLD_LOCAL), dlclose) {
  if (!handle) {
    std::string cause = dlerror();
    raise("Error", cause.starts_with(path) ? cause.substr(std::strlen(path) + 2) : cause);
  }
  auto query =
      reinterpret_cast<decltype(&kina_query_library)>(dlsym(handle.get(), "kina_query_library"));
  if (!query)
    raise("Error", "Kina did not compile it");
  functions = query();
  if (functions->format_version > KINA_FORMAT_VERSION)
    raise("Error", "its format version is " + std::to_string(functions->format_version) +
                       ", which needs a newer Kina");
}

static nb::list describe(const kina_parameter *parameters, int32_t count) {
  nb::list descriptions;
  for (const kina_parameter &parameter : std::span(parameters, count)) {
    if (parameter.element_type >= kElementTypeCount)
      raise("Error", "it has an element type that needs a newer Kina");
    descriptions.append(nb::make_tuple(
        parameter.name, toTuple({parameter.sizes, size_t(parameter.rank)}), parameter.element_type,
        (parameter.flags & KINA_PARAMETER_CONSTANT) != 0, parameter.donated_to));
  }
  return descriptions;
}

nb::list Library::describeEntries() const {
  nb::list entries;
  for (const kina_entry &entry : std::span(functions->entries, functions->entry_count))
    entries.append(nb::make_tuple(entry.name, describe(entry.arguments, entry.argument_count),
                                  describe(entry.results, entry.result_count)));
  return entries;
}

Context::Context(const kina_library &library, const kina_options &options)
    : library(library), context(nullptr, library.destroy) {
  kina_context *created = nullptr;
  kina_status status = withoutGil([&] { return library.create(&options, &created); });
  context.reset(created);
  check(status);
}

void Context::check(kina_status status) const {
  if (status == KINA_OK)
    return;
  const char *message = library.error_message(context.get());
  if (status != KINA_OUT_OF_MEMORY)
    raise("RunError", message);
  PyErr_SetString(PyExc_MemoryError, message);
  throw nb::python_error();
}

} // namespace kina::python
