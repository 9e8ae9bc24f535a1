#include "support/TensorFiles.h"

#include "formats/FileKind.h"
#include "formats/Npy.h"
#include "formats/TensorFile.h"
#include "support/RuntimeView.h"

#include "llvm/Support/FileSystem.h"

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

/// Reads the one tensor that `parse` finds in a file.
static llvm::Expected<Tensor>
readOne(const std::string &path, Residence residence,
        function_ref<bool(rt::Span, rt::StoredTensor &, rt::Message &)> parse) {
  rt::InputFile file;
  rt::StoredTensor stored;
  rt::Message cause;
  Extractor extractor(file, residence);
  if (!file.open(path.c_str(), cause) || !parse(file.contents(), stored, cause) ||
      !extractor.add(stored, cause))
    return cannot("read", path, cause);
  return extractor.tensors.front();
}

llvm::Expected<Tensor> readNpy(const std::string &path, kina_element_type expected,
                               Residence residence) {
  return readOne(path, residence, [&](rt::Span file, rt::StoredTensor &stored, rt::Message &cause) {
    if (rt::parseNpy(file, expected, stored, cause))
      return true;
    return rt::kindOfFile(file) == rt::FileKind::Unknown &&
           cause.add(", or give raw bytes their type, as in 2x3xf32=@FILE");
  });
}

/// Gives the elements as one row, since raw files have no limit on their rank.
static bool parseRaw(rt::Span file, const TensorSpec &type, rt::StoredTensor &stored,
                     rt::Message &cause) {
  size_t bytes = *byteSizeOf(type);
  rt::FileKind kind = rt::kindOfFile(file);
  // Raw bytes may begin like anything, but not by chance like a pointer.
  if (file.size == bytes && kind != rt::FileKind::LfsPointer) {
    stored = {type.element, 1, {}, file.data};
    stored.sizes[0] = rt::elementCount(type.sizes.data(), int64_t(type.sizes.size()));
    return true;
  }
  if (file.size != bytes)
    cause.add("it has %zu bytes, but %s takes %zu", file.size, spelling(type).c_str(), bytes);
  if (file.size == 2 * bytes && (type.element == KINA_F32 || type.element == KINA_I32)) {
    cause.add(", so it may hold %s", type.element == KINA_F32 ? "f64" : "i64");
    rt::addConversion(cause, KINA_F64, type.element);
  } else if (kind != rt::FileKind::Unknown) {
    cause.add("%s", file.size == bytes ? "" : ": ");
    rt::refuseKind(kind, "raw elements", "write the one array with numpy.save", cause);
  }
  return false;
}

llvm::Expected<Tensor> readNpyOrRaw(const std::string &path, const TensorSpec &type,
                                    Residence residence) {
  bool isNpy = StringRef(path).ends_with(".npy");
  llvm::Expected<Tensor> tensor =
      readOne(path, residence, [&](rt::Span file, rt::StoredTensor &stored, rt::Message &cause) {
        isNpy |= rt::kindOfFile(file) == rt::FileKind::Npy;
        return isNpy ? rt::parseNpy(file, type.element, stored, cause) &&
                           rt::checkType(stored.view(), viewOf(type), nullptr, cause)
                     : parseRaw(file, type, stored, cause);
      });
  if (!tensor)
    return tensor;
  return tensor->viewAs(type);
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
  // Its names were listed before the program was compiled.
  if (!llvm::sys::fs::is_regular_file(path))
    return llvm::createStringError("cannot read '" + path +
                                   "' a second time; weights must be in a file, not a pipe");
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
