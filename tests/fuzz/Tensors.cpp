// A tensor that is read can be written, and reads back the same.
#include "Targets.h"

#include "formats/Expectations.h"
#include "formats/Npy.h"
#include "formats/Safetensors.h"
#include "support/RuntimeView.h"
#include "support/TensorText.h"

namespace kina::fuzz {

void fuzzValue(StringRef input) {
  // One number may stand for any amount of elements.
  constexpr int64_t kMostBytes = 1 << 12;
  auto [typeText, elements] = input.split('=');
  std::optional<TensorSpec> type = llvm::expectedToOptional(parseTensorSpec(typeText));
  if (!type || *byteSizeOf(*type) > kMostBytes)
    return;
  std::optional<Tensor> tensor = llvm::expectedToOptional(parseElements(*type, elements));
  if (!tensor)
    return;
  std::string printed = formatTensor(*tensor, 2 * kMostBytes);
  std::optional<Tensor> again =
      llvm::expectedToOptional(parseElements(*type, StringRef(printed).split('=').second));
  require(again && formatTensor(*again, 2 * kMostBytes) == printed, "cannot read back " + printed);
}

static Tensor copyOut(const rt::StoredTensor &stored, StringRef file) {
  TensorSpec type{stored.element, {stored.sizes, stored.sizes + stored.rank}};
  std::optional<int64_t> bytes = byteSizeOf(type);
  require(bytes && size_t(*bytes) <= file.size(), "a header was trusted: " + spelling(type));
  Tensor tensor(type);
  stored.copyTo(tensor.data());
  return tensor;
}

static std::string written(function_ref<bool(FILE *)> write) {
  char *bytes = nullptr;
  size_t size = 0;
  FILE *stream = open_memstream(&bytes, &size);
  require(write(stream), "cannot write what was read");
  fclose(stream);
  std::string file(bytes, size);
  free(bytes);
  return file;
}

static bool areIdentical(const Tensor &a, const Tensor &b) {
  return a.element() == b.element() && a.sizes() == b.sizes() &&
         StringRef(a.data(), a.byteSize()) == StringRef(b.data(), b.byteSize());
}

static std::optional<Tensor> readNpy(StringRef file, kina_element_type expected) {
  rt::StoredTensor stored;
  rt::Message error;
  if (rt::parseNpy({file.data(), file.size()}, expected, stored, error))
    return copyOut(stored, file);
  require(*error.text(), "refused without a cause");
  return std::nullopt;
}

void fuzzNpy(StringRef input) {
  std::optional<Tensor> tensor = readNpy(input, KINA_BF16);
  if (!tensor)
    return;
  rt::Message error;
  auto write = [&](FILE *stream) { return rt::writeNpy(stream, viewOf(*tensor), error); };
  std::optional<Tensor> again = readNpy(written(write), tensor->element());
  require(again && areIdentical(*tensor, *again), "cannot read back " + spelling(tensor->type()));
}

/// Those that Kina can read.
static SmallVector<std::pair<std::string, Tensor>, 0> readSafetensors(StringRef file) {
  SmallVector<std::pair<std::string, Tensor>, 0> tensors;
  rt::Safetensors index;
  rt::Message error;
  if (!index.parse({file.data(), file.size()}, error)) {
    require(*error.text(), "refused without a cause");
    return tensors;
  }
  for (size_t i = 0; i < index.size(); ++i)
    if (rt::StoredTensor stored; index.find(index.name(i), stored, error))
      tensors.emplace_back(index.name(i), copyOut(stored, file));
  return tensors;
}

void fuzzSafetensors(StringRef input) {
  for (auto &[name, tensor] : readSafetensors(input)) {
    const char *names[] = {name.c_str()};
    rt::TensorView view = viewOf(tensor);
    rt::Message error;
    auto again = readSafetensors(written(
        [&](FILE *stream) { return rt::writeSafetensors(stream, names, &view, 1, error); }));
    require(again.size() == 1 && again[0].first == name && areIdentical(tensor, again[0].second),
            "cannot read back '" + name + "'");
  }
}

/// Kina writes no GGUF, so each tensor is only read: widened, and as its bytes.
void fuzzGguf(StringRef input) {
  rt::Gguf index;
  rt::Message error;
  if (!index.parse({input.data(), input.size()}, error))
    return require(*error.text(), "refused without a cause");
  rt::Expectations expected(
      "key\tnumber\t3FE0000000000000\nneeded\tgeneral.architecture\t\"test\n");
  require(expected.checkKeys(index, error) || *error.text(), "refused without a cause");
  for (size_t i = 0; i < index.size(); ++i) {
    rt::StoredTensor stored;
    if (!index.find(index.name(i), stored, error))
      continue;
    rt::Span bytes = stored.bytesInFile();
    require(bytes.data >= input.begin() && bytes.size <= size_t(input.end() - bytes.data),
            "a header was trusted");
    Tensor wide({stored.element, {stored.sizes, stored.sizes + stored.rank}});
    stored.copyTo(wide.data());
    stored.convertTo(KINA_U8, /*isSignless=*/false);
    Tensor narrow = copyOut(stored, input);
    require(StringRef(narrow.data(), narrow.byteSize()) == StringRef(bytes.data, bytes.size),
            "a tensor's bytes have changed");
  }
}

} // namespace kina::fuzz
