#include "formats/Safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

namespace kina::rt {

static char *appendUtf8(char *out, uint32_t code) {
  int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  constexpr uint8_t kLeads[] = {0x00, 0xc0, 0xe0, 0xf0};
  *out++ = char(kLeads[trailing] | code >> (6 * trailing));
  while (trailing-- > 0)
    *out++ = char(0x80 | ((code >> (6 * trailing)) & 0x3f));
  return out;
}

/// Reads `\uXXXX`, if that is what stands at `in`.
static bool takeCodeUnit(const char *&in, const char *end, uint32_t &unit) {
  if (end - in < 6 || in[0] != '\\' || in[1] != 'u')
    return false;
  char digits[] = {in[2], in[3], in[4], in[5], '\0'};
  unit = strtoul(digits, nullptr, 16) & 0xffff;
  in += 6;
  return true;
}

/// Resolves JSON's escapes, none of which is shorter than what it stands for.
static void unescape(Span text, char *out) {
  for (const char *in = text.data, *end = in + text.size; in < end;) {
    if (uint32_t code; takeCodeUnit(in, end, code)) {
      if (uint32_t low; (code & 0xfc00) == 0xd800 && takeCodeUnit(in, end, low))
        code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
      out = appendUtf8(out, code);
    } else if (*in == '\\') {
      static constexpr char kLetters[] = "bfnrt", kControls[] = "\b\f\n\r\t";
      const char *letter = strchr(kLetters, in[1]);
      *out++ = letter ? kControls[letter - kLetters] : in[1];
      in += 2;
    } else {
      *out++ = *in++;
    }
  }
  *out = '\0';
}

Safetensors::~Safetensors() {
  for (size_t i = 0; i < count; ++i)
    free(entries[i].name);
  free(entries);
}

bool Safetensors::append(Span escapedName, const Scanner &description) {
  if (count == capacity) {
    capacity = 2 * capacity + 16;
    void *grown = realloc(entries, capacity * sizeof(Entry));
    if (!grown)
      return false;
    entries = static_cast<Entry *>(grown);
  }
  char *name = static_cast<char *>(malloc(escapedName.size + 1));
  if (!name)
    return false;
  unescape(escapedName, name);
  entries[count++] = {name, description};
  return true;
}

bool Safetensors::parse(Span file, Message &error) {
  uint64_t headerBytes = UINT64_MAX;
  if (file.size >= sizeof(headerBytes))
    memcpy(&headerBytes, file.data, sizeof(headerBytes));
  if (headerBytes > file.size || headerBytes + sizeof(headerBytes) > file.size)
    return error.add("not a safetensors file, or one that is cut short");
  const char *headerStart = file.data + sizeof(headerBytes);
  data = {headerStart + headerBytes, file.size - sizeof(headerBytes) - headerBytes};
  Scanner header({headerStart, headerBytes});
  bool isWellFormed = header.takeDictionary([&](Span name) {
    return (name == "__metadata__" || append(name, header)) && header.skipValue();
  });
  return isWellFormed || error.add("the safetensors header is malformed");
}

static bool findElementType(Span dtype, kina_element_type &element) {
  for (int i = 0; i < kElementTypeCount; ++i) {
    element = kina_element_type(i);
    if (dtype.size > 0 && dtype == kElements[i].safetensorsName)
      return true;
  }
  return false;
}

size_t Safetensors::positionOf(const char *name) const {
  size_t position = 0;
  while (position < count && strcmp(entries[position].name, name) != 0)
    ++position;
  return position;
}

bool Safetensors::find(const char *name, StoredTensor &tensor, Message &error) const {
  size_t position = positionOf(name);
  if (position == count)
    return error.add("there is no tensor named '%s'", name);

  Scanner fields = entries[position].description;
  Span dtype;
  int64_t offsets[2], offsetCount = 0;
  tensor.rank = -1;
  bool isWellFormed = fields.takeDictionary([&](Span key) {
    if (key == "dtype")
      return fields.takeString(dtype);
    if (key == "shape")
      return fields.takeNaturals("[", "]", tensor.sizes, StoredTensor::kMaxRank, tensor.rank);
    if (key == "data_offsets")
      return fields.takeNaturals("[", "]", offsets, 2, offsetCount);
    return fields.skipValue();
  });
  if (!isWellFormed || !dtype.data || tensor.rank < 0 || offsetCount != 2)
    return error.add("the description of '%s' is malformed", name);
  if (!findElementType(dtype, tensor.element))
    return error.add("'%s' has the unsupported type %.*s", name, int(dtype.size), dtype.data);
  if (offsets[1] < offsets[0] || offsets[1] - offsets[0] != tensor.view().bytes())
    return error.add("the offsets of '%s' disagree with its shape", name);
  if (uint64_t(offsets[1]) > data.size)
    return error.add("the file is cut short within '%s'", name);
  tensor.data = data.data + offsets[0];
  return true;
}

static void writeJsonString(FILE *stream, const char *text) {
  fputc('"', stream);
  for (; *text; ++text) {
    if (uint8_t(*text) < ' ' || *text == '"' || *text == '\\')
      fprintf(stream, "\\u%04x", *text);
    else
      fputc(*text, stream);
  }
  fputc('"', stream);
}

/// Visits the widest elements first: the format allows no gaps, and this keeps each aligned.
template <typename Visit>
static void inStorageOrder(const TensorView *tensors, size_t count, Visit visit) {
  for (int bits = 64; bits >= 8; bits /= 2)
    for (size_t i = 0; i < count; ++i)
      if (kElements[tensors[i].element].bits == bits)
        visit(i);
}

static void writeHeader(FILE *header, const char *const *names, const TensorView *tensors,
                        size_t count) {
  int64_t offset = 0;
  const char *separator = "";
  fputc('{', header);
  inStorageOrder(tensors, count, [&](size_t i) {
    const TensorView &tensor = tensors[i];
    fputs(separator, header);
    separator = ",";
    writeJsonString(header, names[i]);
    fprintf(header, R"(:{"dtype":"%s","shape":[)", kElements[tensor.element].safetensorsName);
    for (int64_t dim = 0; dim < tensor.rank; ++dim)
      fprintf(header, "%s%" PRId64, dim == 0 ? "" : ",", tensor.sizes[dim]);
    fprintf(header, R"(],"data_offsets":[%)" PRId64 ",%" PRId64 "]}", offset,
            offset + tensor.bytes());
    offset += tensor.bytes();
  });
  fputc('}', header);
  constexpr long kAlignment = 64;
  fprintf(header, "%*s", int(-(ftell(header) + sizeof(uint64_t)) % kAlignment), "");
}

bool writeSafetensors(FILE *stream, const char *const *names, const TensorView *tensors,
                      size_t count, Message &error) {
  for (size_t i = 0; i < count; ++i)
    if (const ElementInfo &element = kElements[tensors[i].element]; !element.safetensorsName[0])
      return error.add("safetensors cannot hold '%s', which is %s", names[i], element.name);

  char *text = nullptr;
  size_t size = 0;
  FILE *header = open_memstream(&text, &size);
  if (!header)
    return error.add("out of memory");
  writeHeader(header, names, tensors, count);
  bool isComplete = fclose(header) == 0;
  if (isComplete) {
    uint64_t length = size;
    fwrite(&length, sizeof(length), 1, stream);
    fwrite(text, 1, size, stream);
    inStorageOrder(tensors, count,
                   [&](size_t i) { fwrite(tensors[i].data, 1, tensors[i].bytes(), stream); });
  }
  free(text);
  return isComplete || error.add("out of memory");
}

} // namespace kina::rt
