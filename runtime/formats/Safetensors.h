// The safetensors format: a length, a JSON header, and the tensors' bytes.
#pragma once

#include "formats/Scanner.h"

namespace kina::rt {

/// The index of a file, whose bytes must outlive it.
class Safetensors {
public:
  Safetensors() = default;
  Safetensors(const Safetensors &) = delete;
  ~Safetensors();

  /// Fails unless each byte belongs to one tensor, so reading them all takes no more than the file.
  bool parse(Span file, Message &error);
  size_t size() const { return count; }
  const char *name(size_t position) const { return entries[position].name; }
  bool contains(const char *name) const { return lookUp(name); }
  /// Only the tensors that are asked for need have a type that Kina knows.
  bool find(const char *name, StoredTensor &tensor, Message &error) const;

private:
  struct Entry {
    char *name;
    /// Stands at the tensor's description.
    Scanner description;
    int64_t begin = 0;
    int64_t bytes = 0;
  };

  const Entry *lookUp(const char *name) const;
  bool append(Span escapedName, const Scanner &description);
  bool readOffsets(Message &error);
  bool checkOffsets(Message &error);

  Span data;
  /// Sorted by name.
  Entry *entries = nullptr;
  size_t count = 0;
  size_t capacity = 0;
};

bool writeSafetensors(FILE *stream, const char *const *names, const TensorView *tensors,
                      size_t count, Message &error);

} // namespace kina::rt
