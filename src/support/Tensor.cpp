#include "support/Tensor.h"

#include "base/Pages.h"
#include "formats/ElementType.h"

#include <cstdlib>
#include <cstring>

namespace kina {

unsigned storageBits(kina_element_type element) { return rt::kElements[element].bits; }

StringRef spelling(kina_element_type element) { return rt::kElements[element].name; }

std::string spelling(const TensorSpec &type) {
  std::string text;
  for (int64_t size : type.sizes)
    text += (size == KINA_DYNAMIC ? "?" : std::to_string(size)) + "x";
  return text + spelling(type.element).str();
}

std::optional<int64_t> byteSizeOf(const TensorSpec &type) {
  int64_t bytes = rt::byteSize(type.element, type.sizes.data(), int64_t(type.sizes.size()));
  return bytes < 0 ? std::nullopt : std::optional(bytes);
}

static std::shared_ptr<char> allocateZeros(size_t bytes) {
  if (bytes >= rt::kHugePageThreshold) {
    char *pages = rt::allocatePages(bytes);
    if (!pages)
      return nullptr;
    return {pages, [bytes](char *memory) { rt::releasePages(memory, bytes); }};
  }
  constexpr size_t kAlignment = 64;
  size_t padded = rt::roundUp(bytes + 1, kAlignment);
  void *memory = std::aligned_alloc(kAlignment, padded);
  if (!memory)
    return nullptr;
  return {static_cast<char *>(std::memset(memory, 0, padded)), std::free};
}

std::optional<Tensor> Tensor::allocate(const TensorSpec &type) {
  std::optional<int64_t> size = byteSizeOf(type);
  std::shared_ptr<char> bytes = size ? allocateZeros(*size) : nullptr;
  if (!bytes)
    return std::nullopt;
  return Tensor(type, std::move(bytes));
}

Tensor::Tensor(const TensorSpec &type) {
  std::optional<Tensor> zeros = allocate(type);
  if (!zeros)
    llvm::report_bad_alloc_error(
        ("not enough memory for a tensor of type " + spelling(type)).c_str());
  *this = std::move(*zeros);
}

Tensor::Tensor(TensorSpec type, std::shared_ptr<char> bytes)
    : spec(std::move(type)), bytes(std::move(bytes)) {}

namespace {

struct Unmapper {
  void operator()(char *start) const { munmap(start, bytes); }
  size_t bytes;
};

} // namespace

std::shared_ptr<char> Tensor::ownMapping(const char *start, size_t bytes) {
  return {const_cast<char *>(start), Unmapper{bytes}};
}

bool Tensor::isMapped() const { return std::get_deleter<Unmapper>(bytes); }

void Tensor::evict() const {
  if (isMapped())
    rt::evictFilePages(data(), byteSize());
}

Tensor Tensor::copyOf(const TensorSpec &type, const void *bytes) {
  Tensor tensor(type);
  if (int64_t size = tensor.byteSize())
    std::memcpy(tensor.data(), bytes, size);
  return tensor;
}

int64_t Tensor::elementCount() const { return rt::elementCount(spec.sizes.data(), rank()); }

} // namespace kina
