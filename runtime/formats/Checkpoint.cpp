#include "formats/Checkpoint.h"

#include "formats/Gguf.h"
#include "formats/Npy.h"
#include "formats/Npz.h"
#include "formats/Safetensors.h"

#include <dirent.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

namespace kina::rt {

struct Checkpoint::Shard : Malloced {
  ~Shard() { free(path); }

  char *path = nullptr;
  InputFile file;
  Safetensors index;
  Gguf gguf;
};

Checkpoint::~Checkpoint() {
  for (Entry &entry : entries)
    free(entry.name);
  for (Shard *shard : shards)
    delete shard;
}

static bool endsWith(const char *text, const char *suffix) {
  size_t length = strlen(text), wanted = strlen(suffix);
  return length >= wanted && strcmp(text + length - wanted, suffix) == 0;
}

bool Checkpoint::addEntry(Span name, Shard *shard, Span member, Message &error) {
  char *copy = strndup(name.data, name.size);
  if (copy && entries.add({copy, shard, member}))
    return true;
  free(copy);
  return error.add("out of memory");
}

bool Checkpoint::addFile(const char *path, bool mayBeIndex, Message &error) {
  auto *shard = new Shard;
  if (shard)
    shard->path = strdup(path);
  if (!shard || !shard->path || !shards.add(shard)) {
    delete shard;
    return error.add("out of memory");
  }
  if (!shard->file.open(path, error))
    return false;
  Span contents = shard->file.contents();
  if (mayBeIndex && endsWith(path, ".json"))
    return addIndex(path, contents, error);
  if (contents.startsWith("PK\3\4")) {
    NpzReader archive;
    bool isRead = archive.open(contents, error);
    for (Span name, member; isRead && archive.hasNext();)
      isRead = archive.next(name, member, error) && addEntry(name, shard, member, error);
    return isRead;
  }
  auto addAll = [&](auto &index) {
    bool isRead = index.parse(contents, error);
    for (size_t i = 0; isRead && i < index.size(); ++i)
      isRead = addEntry({index.name(i), strlen(index.name(i))}, shard, {}, error);
    return isRead;
  };
  return isGguf(contents) || endsWith(path, ".gguf") ? addAll(shard->gguf) : addAll(shard->index);
}

/// `folder` is empty, or ends in a slash.
bool Checkpoint::addShard(Span folder, Span name, Message &error) {
  char path[PATH_MAX];
  snprintf(path, sizeof(path), "%.*s%.*s", int(folder.size), folder.data, int(name.size),
           name.data);
  for (const Shard *shard : shards)
    if (strcmp(shard->path, path) == 0)
      return true;
  Message cause;
  return addFile(path, /*mayBeIndex=*/false, cause) ||
         error.add("its part '%.*s': %s", int(name.size), name.data, cause.text());
}

/// By its spelling alone, since Hugging Face's cache links each file to another folder.
static bool leavesFolder(Span name) {
  for (size_t start = 0, end = 0; end <= name.size; ++end) {
    if (end < name.size && name.data[end] != '/')
      continue;
    if (end == 0 || Span{name.data + start, end - start} == "..")
      return true;
    start = end + 1;
  }
  return false;
}

bool Checkpoint::addIndex(const char *path, Span text, Message &error) {
  const char *slash = strrchr(path, '/');
  Span folder = {path, slash ? size_t(slash + 1 - path) : 0};
  Scanner index(text);
  bool hasMap = false, hasFailed = false;
  auto takeShard = [&](Span) {
    Span name;
    if (!index.takeString(name))
      return false;
    if (leavesFolder(name))
      hasFailed = !error.add("its part '%.*s' is not in its folder", int(name.size), name.data);
    else
      hasFailed = !addShard(folder, name, error);
    return !hasFailed;
  };
  bool isRead = index.takeDictionary([&](Span key) {
    hasMap |= key == "weight_map";
    return key == "weight_map" ? index.takeDictionary(takeShard) : index.skipValue();
  });
  return !hasFailed && ((isRead && hasMap) ||
                        error.add("it is no index of safetensors files, with a \"weight_map\""));
}

bool Checkpoint::addFolder(const char *path, Message &error) {
  char index[PATH_MAX];
  snprintf(index, sizeof(index), "%s/model.safetensors.index.json", path);
  if (access(index, F_OK) == 0)
    return addFile(index, /*mayBeIndex=*/true, error);
  Span folder = {index, strnlen(index, strlen(path) + 1)};
  DIR *listing = opendir(path);
  bool hasFiles = false, isRead = true;
  while (const dirent *each = listing && isRead ? readdir(listing) : nullptr) {
    if (each->d_name[0] != '.' && endsWith(each->d_name, ".safetensors")) {
      hasFiles = true;
      isRead = addShard(folder, {each->d_name, strlen(each->d_name)}, error);
    }
  }
  if (listing)
    closedir(listing);
  return hasFiles ? isRead
                  : error.add(
                        "it is a directory with no safetensors file; name the file of the weights");
}

/// An entry begins with its name.
static int compareEntries(const void *left, const void *right) {
  return strcmp(*static_cast<const char *const *>(left), *static_cast<const char *const *>(right));
}

bool Checkpoint::add(const char *path, Message &error) {
  struct stat status;
  bool isFolder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
  if (!(isFolder ? addFolder(path, error) : addFile(path, /*mayBeIndex=*/true, error)))
    return false;
  if (!entries.empty())
    qsort(entries.begin(), entries.size(), sizeof(Entry), compareEntries);
  for (size_t i = 1; i < entries.size(); ++i)
    if (strcmp(name(i - 1), name(i)) == 0)
      return error.add("'%s' is in both '%s' and '%s'", name(i), entries[i - 1].shard->path,
                       entries[i].shard->path);
  return true;
}

const Checkpoint::Entry *Checkpoint::lookUp(const char *name) const {
  if (entries.empty())
    return nullptr;
  return static_cast<const Entry *>(bsearch(static_cast<const void *>(&name), entries.begin(),
                                            entries.size(), sizeof(Entry), compareEntries));
}

InputFile *Checkpoint::find(const char *name, kina_element_type expected, StoredTensor &tensor,
                            Message &error) const {
  const Entry *entry = lookUp(name);
  if (!entry) {
    error.add("there is no tensor named '%s'", name);
    return nullptr;
  }
  InputFile &file = entry->shard->file;
  if (!file.checkUnchanged(error))
    return nullptr;
  if (isInGguf(*entry))
    return entry->shard->gguf.find(name, tensor, error) ? &file : nullptr;
  if (!entry->member.data)
    return entry->shard->index.find(name, tensor, error) ? &file : nullptr;
  // The only opaque pairs of bytes that can stand for an f32 are bf16.
  Message cause, unused;
  if (parseNpy(entry->member, expected, tensor, cause) ||
      (expected == KINA_F32 && parseNpy(entry->member, KINA_BF16, tensor, unused)))
    return &file;
  error.add("'%s': %s", name, cause.text());
  return nullptr;
}

bool Checkpoint::isInGguf(const Entry &entry) { return entry.shard->gguf.size() != 0; }

bool Checkpoint::checkKeys(const Expectations &expected, Message &error) const {
  for (const Shard *shard : shards)
    if (!expected.checkKeys(shard->gguf, error))
      return false;
  return true;
}

bool Checkpoint::checkUnchanged(Message &error) const {
  for (const Shard *shard : shards)
    if (!shard->file.checkUnchanged(error))
      return false;
  return true;
}

void Checkpoint::evict(Span part) const {
  for (const Shard *shard : shards)
    if (shard->file.holds(part.data))
      shard->file.evict(part);
}

void Checkpoint::evictAll() const {
  for (const Shard *shard : shards)
    shard->file.evict(shard->file.contents());
}

bool refuseStrayPosition(const char *name, Message &error) {
  return error.add("the weights go by position, but '%s' matches no argument; JAX drops unused "
                   "arguments and renumbers the rest, unless it is given keep_unused=True",
                   name);
}

} // namespace kina::rt
