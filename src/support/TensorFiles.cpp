#include "support/TensorFiles.h"

#include "formats/Checkpoint.h"
#include "formats/Npy.h"
#include "formats/TensorFile.h"
#include "support/FileKind.h"
#include "support/RuntimeView.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"

#include <filesystem>
#include <map>

namespace kina {

static llvm::Error cannot(StringRef verb, StringRef path, const rt::Message &cause) {
  return llvm::createStringError("cannot " + verb + " '" + path + "': " + cause.text());
}

static const FileKind *kindOf(rt::Span file) { return kindOfFile({file.data, file.size}); }

/// Says what the file is instead, if that is known and is not one of `wanted`.
static llvm::Error cannotRead(const std::string &path, const rt::Message &cause,
                              ArrayRef<const FileKind *> wanted) {
  rt::InputFile file;
  rt::Message ignored;
  const FileKind *kind = llvm::sys::fs::is_regular_file(path) && file.open(path.c_str(), ignored)
                             ? kindOf(file.contents())
                             : nullptr;
  if (!kind || llvm::is_contained(wanted, kind))
    return cannot("read", path, cause);
  return llvm::createStringError("cannot read '" + path + "': " + kind->describe());
}

bool isSignedInteger(kina_element_type element) {
  return rt::kElements[element].kind == rt::ElementKind::Signed;
}

namespace {

/// Takes tensors out of files.
class Extractor {
public:
  explicit Extractor(Residence residence) : residence(residence) {}

  bool add(rt::InputFile &file, const rt::StoredTensor &stored, rt::Message &cause) {
    TensorSpec type{stored.element, {stored.sizes, stored.sizes + stored.rank}};
    // A process may have only so many mappings.
    constexpr int64_t kSmallestMapped = 16 << 10;
    if (residence == Residence::Mapped && file.isMapping() && stored.hasNativeLayout() &&
        stored.isAligned() && stored.view().bytes() >= kSmallestMapped) {
      std::shared_ptr<char> &mapping = mappings[&file];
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
  Residence residence;
  DenseMap<rt::InputFile *, std::shared_ptr<char>> mappings;
};

/// By path, and then by name.
std::optional<std::map<std::string, std::map<std::string, Tensor>>> savedInMemory;

} // namespace

/// Reads the one tensor that `parse` finds in a file.
static llvm::Expected<Tensor>
readOne(const std::string &path, Residence residence,
        function_ref<bool(rt::Span, rt::StoredTensor &, rt::Message &)> parse) {
  rt::InputFile file;
  rt::StoredTensor stored;
  rt::Message cause;
  Extractor extractor(residence);
  if (!file.open(path.c_str(), cause) || !parse(file.contents(), stored, cause) ||
      !extractor.add(file, stored, cause))
    return cannotRead(path, cause, &kNpy);
  return extractor.tensors.front();
}

static bool parseNpyAs(rt::Span file, WantedElement wanted, rt::StoredTensor &stored,
                       rt::Message &cause) {
  if (!rt::parseNpy(file, wanted.type, stored, cause))
    return false;
  stored.convertTo(wanted.type, wanted.isSignless);
  return true;
}

llvm::Expected<Tensor> readNpy(const std::string &path, WantedElement wanted, Residence residence) {
  return readOne(path, residence, [&](rt::Span file, rt::StoredTensor &stored, rt::Message &cause) {
    if (parseNpyAs(file, wanted, stored, cause))
      return true;
    return !rt::isNpy(file) && cause.add(", or give raw bytes their type, as in 2x3xf32=@FILE");
  });
}

/// Gives the elements as one row, since raw files have no limit on their rank.
static bool parseRaw(rt::Span file, const TensorSpec &type, rt::StoredTensor &stored,
                     rt::Message &cause) {
  size_t bytes = *byteSizeOf(type);
  // Raw bytes may begin like anything, but not by chance like a pointer.
  if (file.size == bytes && kindOf(file) != &kLfsPointer) {
    stored = {type.element, 1, {}, file.data};
    stored.sizes[0] = rt::elementCount(type.sizes.data(), int64_t(type.sizes.size()));
    return true;
  }
  cause.add("it has %zu bytes, but %s takes %zu", file.size, spelling(type).c_str(), bytes);
  if (file.size == 2 * bytes && (type.element == KINA_F32 || type.element == KINA_I32)) {
    cause.add(", so it may hold %s", type.element == KINA_F32 ? "f64" : "i64");
    rt::addConversion(cause, KINA_F64, type.element);
  }
  return false;
}

llvm::Expected<Tensor> readNpyOrRaw(const std::string &path, const TensorSpec &type,
                                    Residence residence, bool isSignless) {
  bool isNpy = StringRef(path).ends_with(".npy");
  llvm::Expected<Tensor> tensor =
      readOne(path, residence, [&](rt::Span file, rt::StoredTensor &stored, rt::Message &cause) {
        isNpy |= rt::isNpy(file);
        return isNpy ? parseNpyAs(file, {type.element, isSignless}, stored, cause) &&
                           rt::checkType(stored.view(), viewOf(type), nullptr, cause)
                     : parseRaw(file, type, stored, cause);
      });
  if (!tensor)
    return tensor;
  return tensor->viewAs(type);
}

static llvm::Error open(rt::Checkpoint &checkpoint, ArrayRef<std::string> paths) {
  for (const std::string &path : paths)
    if (rt::Message cause; !checkpoint.add(path.c_str(), cause))
      return cannotRead(path, cause, {&kSafetensors, &kNpz, &kGguf});
  return llvm::Error::success();
}

static bool canBeReadAgain(const std::string &path) {
  return llvm::sys::fs::is_regular_file(path) || llvm::sys::fs::is_directory(path);
}

llvm::Expected<std::vector<std::string>> listCheckpoint(ArrayRef<std::string> paths) {
  rt::Checkpoint checkpoint;
  if (llvm::Error error = open(checkpoint, paths))
    return error;
  std::vector<std::string> names(checkpoint.size());
  for (size_t i = 0; i < names.size(); ++i)
    names[i] = checkpoint.name(i);
  return names;
}

llvm::Expected<std::vector<Tensor>> readCheckpoint(ArrayRef<std::string> paths,
                                                   ArrayRef<std::string> names,
                                                   ArrayRef<WantedElement> wanted,
                                                   Residence residence) {
  // Its names were listed before the program was compiled.
  for (const std::string &path : paths)
    if (!canBeReadAgain(path))
      return llvm::createStringError("cannot read '" + path +
                                     "' a second time; weights must be in a file, not a pipe");
  rt::Checkpoint checkpoint;
  if (llvm::Error error = open(checkpoint, paths))
    return error;
  Extractor extractor(residence);
  for (auto [name, element] : llvm::zip_equal(names, wanted)) {
    rt::StoredTensor stored;
    rt::Message cause;
    rt::InputFile *file = checkpoint.find(name.c_str(), element.type, stored, cause);
    stored.convertTo(element.type, element.isSignless);
    if (!file || !extractor.add(*file, stored, cause))
      return cannot("read", llvm::join(paths, "', '"), cause);
  }
  return extractor.tensors;
}

llvm::Error checkPositions(ArrayRef<std::string> all, ArrayRef<std::string> used) {
  auto isPosition = [](const std::string &name) { return rt::isPosition(name.c_str()); };
  if (llvm::none_of(used, isPosition))
    return llvm::Error::success();
  llvm::StringSet<> taken(llvm::from_range, used);
  for (const std::string &name : all) {
    if (rt::Message cause; isPosition(name) && !taken.contains(name)) {
      rt::refuseStrayPosition(name.c_str(), cause);
      return llvm::createStringError(Twine(cause.text()));
    }
  }
  return llvm::Error::success();
}

llvm::Error checkExpectations(ArrayRef<std::string> paths, const char *expectations,
                              ArrayRef<Parameter> arguments) {
  rt::Checkpoint checkpoint;
  // A pipe can be read only once.
  if (llvm::Error error = open(checkpoint, llvm::filter_to_vector(paths, canBeReadAgain)))
    return error;
  llvm::StringSet<> taken;
  for (auto [position, argument] : llvm::enumerate(arguments))
    if (std::string name =
            checkpoint.contains(argument.name.c_str()) ? argument.name : std::to_string(position);
        checkpoint.contains(name.c_str()))
      taken.insert(name);
  auto isTaken = [&](const char *name) { return taken.contains(name); };
  if (rt::Message cause;
      !taken.empty() && !checkpoint.check(rt::Expectations(expectations), isTaken, cause))
    return cannot("use", llvm::join(paths, "', '"), cause);
  return llvm::Error::success();
}

/// An npy file has no names.
static std::vector<std::string> namesIn(StringRef path, ArrayRef<std::string> names, size_t count) {
  std::vector<std::string> padded =
      path.ends_with(".npy") ? std::vector<std::string>() : names.vec();
  padded.resize(count);
  return padded;
}

/// One spelling for all those of a file, which need not exist.
static std::string identityOf(const std::string &path) {
  std::error_code error;
  std::string canonical =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, error), error);
  return error ? path : canonical;
}

static bool findSaved(const std::map<std::string, Tensor> &saved, const std::string &name,
                      const TensorSpec &type, rt::StoredTensor &stored, rt::Message &cause) {
  auto found = saved.find(name);
  if (found == saved.end() || found->second.rank() > rt::StoredTensor::kMaxRank)
    return cause.add("there is no tensor named '%s'", name.c_str());
  stored = {found->second.element(), found->second.rank(), {}, found->second.data()};
  llvm::copy(found->second.sizes(), stored.sizes);
  stored.convertTo(type.element, /*isSignless=*/false);
  return rt::checkType(stored.view(), viewOf(type), name.empty() ? nullptr : name.c_str(), cause);
}

llvm::Expected<std::vector<Tensor>> loadTensors(const std::string &path,
                                                ArrayRef<std::string> names,
                                                ArrayRef<TensorSpec> types,
                                                const std::optional<std::string> &expectations) {
  const std::map<std::string, Tensor> *saved = nullptr;
  if (savedInMemory && savedInMemory->contains(identityOf(path)))
    saved = &savedInMemory->at(identityOf(path));
  rt::TensorFile file;
  rt::Message cause;
  if (!saved && !file.open(path.c_str(), cause))
    return cannot("load", path, cause);
  if (expectations && !file.check(rt::Expectations(expectations->c_str()), cStringsOf(names).data(),
                                  names.size(), cause))
    return cannot("load", path, cause);
  Extractor extractor(Residence::Copied);
  for (auto [name, type] : llvm::zip_equal(namesIn(path, names, types.size()), types)) {
    rt::StoredTensor stored;
    if (!(saved ? findSaved(*saved, name, type, stored, cause)
                : file.find(name.c_str(), viewOf(type), stored, cause)) ||
        !extractor.add(file.input(), stored, cause))
      return cannot("load", path, cause);
  }
  return extractor.tensors;
}

llvm::Error saveTensors(const std::string &path, ArrayRef<std::string> names,
                        ArrayRef<Tensor> values) {
  std::vector<std::string> padded = namesIn(path, names, values.size());
  if (savedInMemory) {
    std::map<std::string, Tensor> &saved = (*savedInMemory)[identityOf(path)];
    saved.clear();
    for (auto [name, value] : llvm::zip_equal(padded, values))
      saved[name] = Tensor::copyOf(value.type(), value.data());
    return llvm::Error::success();
  }
  rt::Message cause;
  if (!rt::saveTensors(path.c_str(), cStringsOf(padded).data(), viewsOf(values).data(),
                       values.size(), cause))
    return cannot("save", path, cause);
  return llvm::Error::success();
}

SavesInMemory::SavesInMemory() { savedInMemory.emplace(); }
SavesInMemory::~SavesInMemory() { savedInMemory.reset(); }
bool SavesInMemory::isActive() { return savedInMemory.has_value(); }

} // namespace kina
