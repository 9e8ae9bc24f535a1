// The runtime's reader of GGUF files, on memory that Python has mapped.
#include "Gguf.h"

#include "Library.h"
#include "Results.h"
#include "formats/Blocks.h"
#include "formats/Expectations.h"

#include <nanobind/ndarray.h>

namespace kina::python {
namespace {

class GgufFile {
public:
  using Bytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig>;

  explicit GgufFile(Bytes contents) : file(std::move(contents)) {
    if (rt::Message cause; !index.parse({start(), file.size()}, cause))
      raise("Error", cause.text());
  }

  nb::list names() const {
    nb::list all;
    for (size_t i = 0; i < index.size(); ++i)
      all.append(nb::bytes(index.name(i)));
    return all;
  }

  nb::tuple describe(const nb::bytes &name) const {
    rt::StoredTensor tensor = find(name);
    const char *format = tensor.blocks ? tensor.blocks->name : "";
    tensor.convertTo(KINA_U8, /*isSignless=*/false);
    return nb::make_tuple(int(tensor.element), toTuple({tensor.sizes, size_t(tensor.rank)}),
                          tensor.data - start(), format);
  }

  nb::object widen(const nb::bytes &name) const {
    rt::StoredTensor tensor = find(name);
    NewArray array =
        newNumpyArray(tensor.element, {tensor.sizes, size_t(tensor.rank)}, tensor.view().bytes());
    tensor.copyTo(static_cast<char *>(array.data));
    return array.object;
  }

  void checkKeys(const nb::bytes &expectations) const {
    if (rt::Message cause; !rt::Expectations(expectations.c_str()).checkKeys(index, cause))
      raise("Error", cause.text());
  }

private:
  const char *start() const { return reinterpret_cast<const char *>(file.data()); }

  rt::StoredTensor find(const nb::bytes &name) const {
    rt::StoredTensor tensor;
    if (rt::Message cause; !index.find(name.c_str(), tensor, cause))
      raise("Error", cause.text());
    return tensor;
  }

  Bytes file;
  rt::Gguf index;
};

void checkUnread(const nb::bytes &expectations, const nb::list &unread, bool isInGguf,
                 const nb::list &taken) {
  std::vector<const char *> names;
  for (nb::handle name : taken)
    names.push_back(nb::cast<nb::bytes>(name).c_str());
  rt::Expectations expected(expectations.c_str());
  for (nb::handle name : unread)
    if (rt::Message cause; !expected.checkUnread(nb::cast<nb::bytes>(name).c_str(), isInGguf,
                                                 names.data(), names.size(), cause))
      raise("Error", cause.text());
}

} // namespace

void defineGguf(nb::module_ &module) {
  nb::class_<GgufFile>(module, "Gguf")
      .def(nb::init<GgufFile::Bytes>())
      .def("names", &GgufFile::names)
      .def("describe", &GgufFile::describe)
      .def("widen", &GgufFile::widen)
      .def("check_keys", &GgufFile::checkKeys);
  module.def("check_unread", checkUnread);
}

} // namespace kina::python
