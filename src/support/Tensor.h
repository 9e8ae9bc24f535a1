// Tensor values, in the layout of the library interface.
#pragma once

#include "support/Signature.h"

#include <memory>

namespace kina {

/// Bits that one element takes in memory: 8 for i1, 4 for the 4-bit types.
unsigned storageBits(kina_element_type element);
/// As in MLIR: `f32`, `ui8`, `complex<f32>`.
StringRef spelling(kina_element_type element);
/// As in a value: `2x?x3xf32`.
std::string spelling(const TensorSpec &type);

/// The bytes that a tensor of this type takes; nothing if a size is dynamic or they overflow.
std::optional<int64_t> byteSizeOf(const TensorSpec &type);

/// A statically shaped value: dense, row-major and little-endian, with i1 in a byte and 4-bit types
/// two to a byte, low nibble first. Copies share their bytes; `clone` does not.
class Tensor {
public:
  /// An f32 tensor with no elements.
  Tensor() : Tensor({KINA_F32, {0}}, nullptr) {}
  /// Zeros, aligned to 64 bytes. Ends the program if there is not enough memory.
  explicit Tensor(const TensorSpec &type);
  /// Uses bytes that are already there, such as those of a mapped file.
  Tensor(TensorSpec type, std::shared_ptr<char> bytes);

  /// Takes over a file's mapping, and gives a pointer to it for tensors to share.
  static std::shared_ptr<char> ownMapping(const char *start, size_t bytes);
  /// Zeros, aligned to 64 bytes; nothing if there is not enough memory.
  static std::optional<Tensor> allocate(const TensorSpec &type);
  /// Copies `byteSize()` bytes from `bytes`.
  static Tensor copyOf(const TensorSpec &type, const void *bytes);
  /// The same bytes under another type of the same size.
  Tensor viewAs(TensorSpec type) const { return {std::move(type), bytes}; }

  const TensorSpec &type() const { return spec; }
  kina_element_type element() const { return spec.element; }
  ArrayRef<int64_t> sizes() const { return spec.sizes; }
  int64_t rank() const { return int64_t(spec.sizes.size()); }
  int64_t elementCount() const;
  int64_t byteSize() const { return *byteSizeOf(spec); }

  /// Whether the bytes are a file's, and so may only be read.
  bool isMapped() const;
  /// Lets a mapped tensor's pages stop being resident until they are read again.
  void evict() const;

  char *data() { return bytes.get(); }
  const char *data() const { return bytes.get(); }

private:
  TensorSpec spec;
  std::shared_ptr<char> bytes;
};

} // namespace kina
