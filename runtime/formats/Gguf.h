// The GGUF format: a version and two counts; typed keys and values; each tensor's name, sizes
// (innermost first), type and offset; and then the tensors' bytes, aligned.
#pragma once

#include "base/List.h"
#include "formats/TensorView.h"

namespace kina::rt {

inline bool isGguf(Span file) { return file.startsWith("GGUF"); }

/// The index of a file, whose bytes must outlive it.
class Gguf {
public:
  struct Key {
    /// A `Single` is a number that was rounded to f32.
    enum Kind : uint8_t { Number, Single, Text, Array };

    Span name;
    Kind kind;
    double number;
    Span text;
  };

  Gguf() = default;
  Gguf(const Gguf &) = delete;
  ~Gguf();

  /// Fails unless the tensors lie within the file, and take no more than that together.
  bool parse(Span file, Message &error);
  size_t size() const { return entries.size(); }
  const char *name(size_t position) const { return entries[position].name; }
  /// Only the tensors that are asked for need have a type that Kina knows.
  bool find(const char *name, StoredTensor &tensor, Message &error) const;
  const List<Key> &keys() const { return allKeys; }

private:
  static constexpr int kMaxRank = 8;

  struct Entry {
    char *name;
    uint32_t rank;
    /// Outermost first.
    int64_t sizes[kMaxRank];
    uint32_t type;
    uint64_t offset;
  };
  class Reader;

  bool readKey(Reader &reader, uint32_t &alignment, Message &error);
  bool readEntry(Reader &reader, Message &error);
  bool checkEntries(Message &error);
  static bool describe(const Entry &entry, StoredTensor &tensor);

  Span data;
  List<Key> allKeys;
  /// Sorted by name.
  List<Entry> entries;
};

} // namespace kina::rt
