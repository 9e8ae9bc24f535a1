#include "formats/Gguf.h"

#include "formats/Blocks.h"

namespace kina::rt {
namespace {

constexpr struct {
  uint32_t type;
  kina_element_type element;
} kPlainTypes[] = {{0, KINA_F32},  {1, KINA_F16},  {24, KINA_I8},  {25, KINA_I16},
                   {26, KINA_I32}, {27, KINA_I64}, {28, KINA_F64}, {30, KINA_BF16}};

constexpr struct {
  uint32_t type;
  char name[8];
} kOtherTypes[] = {{9, "Q8_1"},    {10, "Q2_K"},    {11, "Q3_K"},  {15, "Q8_K"},   {16, "IQ2_XXS"},
                   {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {20, "IQ4_NL"}, {21, "IQ3_S"},
                   {22, "IQ2_S"},  {23, "IQ4_XS"},  {29, "IQ1_M"}, {34, "TQ1_0"},  {35, "TQ2_0"},
                   {39, "MXFP4"},  {40, "NVFP4"},   {41, "Q1_0"}};

/// Of a key's value.
constexpr uint32_t kUnsignedWord = 4, kF32 = 6, kString = 8, kArray = 9, kF64 = 12;
constexpr uint32_t kSignedTypes = 1 << 1 | 1 << 3 | 1 << 5 | 1 << 11;
constexpr uint8_t kValueBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

/// An entry begins with its name.
int compareEntries(const void *left, const void *right) {
  return strcmp(*static_cast<const char *const *>(left), *static_cast<const char *const *>(right));
}

bool refuseType(const char *name, uint32_t type, Message &error) {
  Message spelling;
  for (const auto &other : kOtherTypes)
    if (other.type == type)
      spelling.add("%s", other.name);
  if (!*spelling.text())
    spelling.add("%u", type);
  error.add("'%s' has the type %s, but Kina reads only F32, F16, BF16", name, spelling.text());
  for (const BlockFormat &format : kBlockFormats)
    error.add(", %s", format.name);
  return false;
}

} // namespace

/// Once something does not fit the file, all else reads as zero.
class Gguf::Reader {
public:
  explicit Reader(Span rest) : rest(rest) {}

  Span take(uint64_t count, size_t width = 1) {
    isCutShort |= count > rest.size / width;
    Span taken = {rest.data, isCutShort ? 0 : count * width};
    rest = {rest.data + taken.size, rest.size - taken.size};
    return taken;
  }
  template <typename T>
  T number() {
    T value = 0;
    Span bytes = take(sizeof(T));
    memcpy(&value, bytes.data, bytes.size);
    return value;
  }
  Span string() { return take(number<uint64_t>()); }

  bool skipValues(uint32_t type, uint64_t count, int depth = 0) {
    constexpr int kDeepest = 8;
    if (type >= sizeof(kValueBytes) || depth == kDeepest)
      return false;
    if (kValueBytes[type])
      take(count, kValueBytes[type]);
    for (; type == kString && count > 0 && !isCutShort; --count)
      string();
    for (; type == kArray && count > 0 && !isCutShort; --count)
      if (auto inner = number<uint32_t>(); !skipValues(inner, number<uint64_t>(), depth + 1))
        return false;
    return true;
  }

  bool readValue(uint32_t type, Key &key) {
    key.kind = type == kString  ? Key::Text
               : type == kArray ? Key::Array
               : type == kF32   ? Key::Single
                                : Key::Number;
    if (type == kArray || type >= sizeof(kValueBytes))
      return skipValues(type, 1);
    if (type == kString)
      key.text = string();
    else
      key.number = type == kF32 ? number<float>() : type == kF64 ? number<double>() : integer(type);
    return true;
  }
  double integer(uint32_t type) {
    uint64_t bits = 0;
    Span bytes = take(kValueBytes[type]);
    memcpy(&bits, bytes.data, bytes.size);
    int spare = 64 - 8 * kValueBytes[type];
    return kSignedTypes >> type & 1 ? double(int64_t(bits << spare) >> spare) : double(bits);
  }

  Span rest;
  bool isCutShort = false;
};

Gguf::~Gguf() {
  for (Entry &entry : entries)
    free(entry.name);
}

bool Gguf::readKey(Reader &reader, uint32_t &alignment, Message &error) {
  Key *key = allKeys.grow(1);
  if (!key)
    return error.add("out of memory");
  key->name = reader.string();
  auto type = reader.number<uint32_t>();
  if (!reader.readValue(type, *key))
    return error.add("its header has a value of an unknown type");
  if (key->name == "general.alignment")
    alignment = type == kUnsignedWord ? uint32_t(key->number) : 0;
  return reader.isCutShort || __builtin_popcount(alignment) == 1 ||
         error.add("its alignment is no power of two");
}

bool Gguf::readEntry(Reader &reader, Message &error) {
  Span name = reader.string();
  if (memchr(name.data, 0, name.size))
    return error.add("a tensor's name has a zero byte");
  Entry *entry = entries.grow(1);
  if (entry)
    entry->name = strndup(name.data, name.size);
  if (!entry || !entry->name)
    return error.add("out of memory");
  entry->rank = reader.number<uint32_t>();
  if (entry->rank > kMaxRank)
    return error.add("'%s' has %u dimensions", entry->name, entry->rank);
  for (uint32_t dim = entry->rank; dim-- > 0;)
    entry->sizes[dim] = reader.number<int64_t>();
  entry->type = reader.number<uint32_t>();
  entry->offset = reader.number<uint64_t>();
  return true;
}

bool Gguf::parse(Span file, Message &error) {
  if (!isGguf(file))
    return refuseFile(file, "a GGUF file", error);
  Reader reader(file);
  reader.take(4);
  auto version = reader.number<uint32_t>();
  if (version != 0 && uint16_t(version) == 0)
    return error.add("it is a GGUF file for big-endian machines");
  if (!reader.isCutShort && version != 2 && version != 3)
    return error.add("it has version %u of GGUF, but Kina reads 2 and 3", version);
  auto tensorCount = reader.number<uint64_t>();
  uint32_t alignment = 32;
  for (auto keyCount = reader.number<uint64_t>(); keyCount > 0 && !reader.isCutShort; --keyCount)
    if (!readKey(reader, alignment, error))
      return false;
  for (; tensorCount > 0 && !reader.isCutShort; --tensorCount)
    if (!readEntry(reader, error))
      return false;
  if (reader.isCutShort)
    return error.add("it is cut short, within its header");
  reader.take(-(file.size - reader.rest.size) & (alignment - 1));
  data = {reader.rest.data, reader.isCutShort ? 0 : reader.rest.size};
  return checkEntries(error);
}

/// Fails if the type is unknown. Leaves out the data.
bool Gguf::describe(const Entry &entry, StoredTensor &tensor) {
  tensor = {KINA_F32, entry.rank};
  memcpy(tensor.sizes, entry.sizes, sizeof(entry.sizes));
  for (const BlockFormat &format : kBlockFormats)
    if (format.ggufType == entry.type)
      return tensor.blocks = &format;
  for (const auto &plain : kPlainTypes) {
    if (plain.type == entry.type) {
      tensor.element = plain.element;
      return true;
    }
  }
  return false;
}

bool Gguf::checkEntries(Message &error) {
  if (!entries.empty())
    qsort(entries.begin(), entries.size(), sizeof(Entry), compareEntries);
  size_t total = 0;
  for (const Entry &entry : entries) {
    if (&entry != entries.begin() && compareEntries(&entry - 1, &entry) == 0)
      return error.add("it has two tensors named '%s'", entry.name);
    StoredTensor tensor;
    if (!describe(entry, tensor))
      continue;
    if (tensor.view().bytes() < 0)
      return error.add("'%s' has impossible sizes", entry.name);
    if (tensor.blocks && (!entry.rank || entry.sizes[entry.rank - 1] % tensor.blocks->weights != 0))
      return error.add("the rows of '%s' are not whole blocks of %s", entry.name,
                       tensor.blocks->name);
    size_t bytes = tensor.bytesInFile().size;
    if (entry.offset > data.size || bytes > data.size - entry.offset)
      return error.add("it is cut short: '%s' lies past its end", entry.name);
    if (total += bytes; total > data.size)
      return error.add("its tensors overlap");
  }
  return true;
}

bool Gguf::find(const char *name, StoredTensor &tensor, Message &error) const {
  const void *found = entries.empty() ? nullptr
                                      : bsearch(static_cast<const void *>(&name), entries.begin(),
                                                entries.size(), sizeof(Entry), compareEntries);
  const auto *entry = static_cast<const Entry *>(found);
  if (!entry)
    return error.add("there is no tensor named '%s'", name);
  if (!describe(*entry, tensor))
    return refuseType(name, entry->type, error);
  tensor.data = data.data + entry->offset;
  return true;
}

} // namespace kina::rt
