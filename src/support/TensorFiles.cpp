#include "support/TensorFiles.h"

#include "formats/Npy.h"
#include "formats/TensorFile.h"
#include "support/RuntimeView.h"

namespace kina {

static llvm::Error cannot(StringRef verb, StringRef path, const rt::Message &cause) {
  return llvm::createStringError("cannot " + verb + " '" + path + "': " + cause.text());
}

namespace {

/// Takes tensors out of one file.
class Extractor {
public:
  Extractor(rt::InputFile &file, Residence residence) : file(file), residence(residence) {}

  bool add(const rt::StoredTensor &stored, rt::Message &cause) {
    TensorSpec type{stored.element, {stored.sizes, stored.sizes + stored.rank}};
    // A process may have only so many mappings.
    constexpr int64_t kSmallestMapped = 16 << 10;
    if (residence == Residence::Mapped && file.isMapping() && stored.hasNativeLayout() &&
        stored.isAligned() && stored.view().bytes() >= kSmallestMapped) {
      if (!mapping) {
        rt::Span whole = file.release();
        mapping = Tensor::ownMapping(whole.data, whole.size);
      }
      tensors.emplace_back(type, std::shared_ptr<char>(mapping, const_cast<char *>(stored.data)));
      return true;
    }
    std::optional<Tensor> tensor = Tensor::allocate(type);
    if (!tensor)
      return cause.add("not enough memory");
    tensors.push_back(*tensor);
    return rt::readTensor(file, stored, tensor->data(), cause);
  }

  std::vector<Tensor> tensors;

private:
  rt::InputFile &file;
  Residence residence;
  std::shared_ptr<char> mapping;
};

} // namespace

llvm::Expected<Tensor> readNpy(const std::string &path, kina_element_type expected,
                               Residence residence) {
  rt::InputFile file;
  rt::StoredTensor stored;
  rt::Message cause;
  Extractor extractor(file, residence);
  if (!file.open(path.c_str(), cause) || !rt::parseNpy(file.contents(), expected, stored, cause) ||
      !extractor.add(stored, cause))
    return cannot("read", path, cause);
  return extractor.tensors.front();
}

llvm::Expected<Tensor> readRaw(const std::string &path, const TensorSpec &type,
                               Residence residence) {
  rt::InputFile file;
  rt::Message cause;
  if (!file.open(path.c_str(), cause))
    return cannot("read", path, cause);
  int64_t bytes = *byteSizeOf(type);
  if (int64_t(file.contents().size) != bytes)
    return llvm::createStringError("'" + path + "' has " + Twine(file.contents().size) +
                                   " bytes, but " + spelling(type) + " takes " + Twine(bytes));
  // Read as one row, since raw files have no limit on their rank.
  rt::StoredTensor stored{type.element, 1, {}, file.contents().data};
  stored.sizes[0] = rt::elementCount(type.sizes.data(), int64_t(type.sizes.size()));
  Extractor extractor(file, residence);
  if (!extractor.add(stored, cause))
    return cannot("read", path, cause);
  return extractor.tensors.front().viewAs(type);
}

llvm::Expected<std::vector<std::string>> listSafetensors(const std::string &path) {
  rt::InputFile file;
  rt::Safetensors index;
  rt::Message cause;
  if (!file.open(path.c_str(), cause) || !index.parse(file.contents(), cause))
    return cannot("read", path, cause);
  std::vector<std::string> names(index.size());
  for (size_t i = 0; i < names.size(); ++i)
    names[i] = index.name(i);
  return names;
}

llvm::Expected<std::vector<Tensor>>
readSafetensors(const std::string &path, ArrayRef<std::string> names, Residence residence) {
  rt::InputFile file;
  rt::Safetensors index;
  rt::Message cause;
  if (!file.open(path.c_str(), cause) || !index.parse(file.contents(), cause))
    return cannot("read", path, cause);
  Extractor extractor(file, residence);
  for (const std::string &name : names)
    if (rt::StoredTensor stored;
        !index.find(name.c_str(), stored, cause) || !extractor.add(stored, cause))
      return cannot("read", path, cause);
  return extractor.tensors;
}

/// npy needs no names.
static std::vector<std::string> padNames(ArrayRef<std::string> names, size_t count) {
  std::vector<std::string> padded = names.vec();
  padded.resize(count);
  return padded;
}

llvm::Expected<std::vector<Tensor>>
loadTensors(const std::string &path, ArrayRef<std::string> names, ArrayRef<TensorSpec> types) {
  rt::TensorFile file;
  rt::Message cause;
  if (!file.open(path.c_str(), cause))
    return cannot("load", path, cause);
  Extractor extractor(file.input(), Residence::Copied);
  for (auto [name, type] : llvm::zip_equal(padNames(names, types.size()), types)) {
    rt::StoredTensor stored;
    if (!file.find(name.c_str(), viewOf(type), stored, cause) || !extractor.add(stored, cause))
      return cannot("load", path, cause);
    extractor.tensors.back() = extractor.tensors.back().viewAs(type);
  }
  return extractor.tensors;
}

llvm::Error saveTensors(const std::string &path, ArrayRef<std::string> names,
                        ArrayRef<Tensor> values) {
  std::vector<std::string> padded = padNames(names, values.size());
  rt::Message cause;
  if (!rt::saveTensors(path.c_str(), cStringsOf(padded).data(), viewsOf(values).data(),
                       values.size(), cause))
    return cannot("save", path, cause);
  return llvm::Error::success();
}

} // namespace kina
