// Weights by name, in any number of safetensors, GGUF and npz files.
#pragma once

#include "base/List.h"
#include "formats/Expectations.h"
#include "formats/InputFile.h"

namespace kina::rt {

class Checkpoint {
public:
  Checkpoint() = default;
  Checkpoint(const Checkpoint &) = delete;
  ~Checkpoint();

  /// Adds a safetensors, GGUF or npz file, the files that an index names, or those of a folder. No
  /// two may have a tensor of one name.
  bool add(const char *path, Message &error);
  size_t size() const { return entries.size(); }
  const char *name(size_t position) const { return entries[position].name; }
  bool contains(const char *name) const { return lookUp(name); }
  /// Gives the file that has the tensor, or null. `expected` is as for `parseNpy`.
  InputFile *find(const char *name, kina_element_type expected, StoredTensor &tensor,
                  Message &error) const;

  /// Fails unless it is what the program expects. `isTaken(name)` says whether that has an argument
  /// for a tensor.
  template <typename IsTaken>
  bool check(const Expectations &expected, IsTaken isTaken, Message &error) const {
    if (!checkKeys(expected, error))
      return false;
    List<const char *> taken;
    List<const Entry *> unread;
    for (const Entry &entry : entries)
      if (!(isTaken(entry.name) ? taken.add(entry.name) : unread.add(&entry)))
        return error.add("out of memory");
    for (const Entry *entry : unread)
      if (!expected.checkUnread(entry->name, isInGguf(*entry), taken.begin(), taken.size(), error))
        return false;
    return true;
  }

  /// Fails if a file has been written to since it was added.
  bool checkUnchanged(Message &error) const;
  /// As `InputFile::evict`, for part of any file, or for all of each.
  void evict(Span part) const;
  void evictAll() const;

private:
  struct Shard;

  struct Entry {
    char *name;
    Shard *shard;
    /// Its npy file, in an archive.
    Span member;
  };

  static bool isInGguf(const Entry &entry);
  bool checkKeys(const Expectations &expected, Message &error) const;
  const Entry *lookUp(const char *name) const;
  bool addFile(const char *path, bool mayBeIndex, Message &error);
  bool addShard(Span folder, Span name, Message &error);
  bool addIndex(const char *path, Span text, Message &error);
  bool addFolder(const char *path, Message &error);
  bool addEntry(Span name, Shard *shard, Span member, Message &error);

  List<Shard *> shards;
  /// Sorted by name.
  List<Entry> entries;
};

/// Whether a tensor's name is a number, which stands for the argument at that position.
inline bool isPosition(const char *name) { return *name && !name[strspn(name, "0123456789")]; }

/// Says that weights go by position, and that the tensor of this name has no argument.
bool refuseStrayPosition(const char *name, Message &error);

} // namespace kina::rt
