#include "formats/Npy.h"

#include <inttypes.h>

namespace kina::rt {

static constexpr char kMagic[] = "\x93NUMPY";
static constexpr size_t kMagicBytes = sizeof(kMagic) - 1;
static constexpr size_t kVersionEnd = kMagicBytes + 2;

static bool isOpaque(kina_element_type element) {
  return kElements[element].kind == ElementKind::Float && !kElements[element].npyName[0];
}

static const char *npyName(kina_element_type element) {
  if (isOpaque(element))
    return kElements[element].bits == 8 ? "V1" : "V2";
  return kElements[element].npyName;
}

static bool parseElementType(Span descr, kina_element_type expected, StoredTensor &tensor) {
  if (descr.size > 0 && strchr("<>|=", descr.data[0])) {
    tensor.isBigEndian = descr.data[0] == '>';
    descr = {descr.data + 1, descr.size - 1};
  }
  if (descr == "f1") { // How ml_dtypes names this one type.
    tensor.element = KINA_F8E5M2;
    return true;
  }
  for (int i = 0; i < kElementTypeCount; ++i) {
    tensor.element = kina_element_type(i);
    if (descr.size > 0 && descr == npyName(tensor.element) &&
        (!isOpaque(tensor.element) || tensor.element == expected))
      return true;
  }
  return false;
}

bool parseNpy(Span file, kina_element_type expected, StoredTensor &tensor, Message &error) {
  if (file.size < kVersionEnd + sizeof(uint32_t) || memcmp(file.data, kMagic, kMagicBytes) != 0)
    return error.add("not an npy file");
  int version = uint8_t(file.data[kMagicBytes]);
  if (version < 1 || version > 3)
    return error.add("npy version %d is not supported", version);
  size_t headerBytes = 0, lengthBytes = version == 1 ? 2 : 4;
  memcpy(&headerBytes, file.data + kVersionEnd, lengthBytes);
  size_t headerStart = kVersionEnd + lengthBytes;
  if (headerBytes > file.size - headerStart)
    return error.add("the npy header is cut short");

  Scanner header({file.data + headerStart, headerBytes});
  Span descr;
  bool hasShape = false;
  bool isWellFormed = header.takeDictionary([&](Span key) {
    if (key == "descr")
      return header.takeString(descr);
    if (key == "fortran_order") {
      tensor.isColumnMajor = header.take("True");
      return tensor.isColumnMajor || header.take("False");
    }
    hasShape = true;
    return key == "shape" &&
           header.takeNaturals("(", ")", tensor.sizes, StoredTensor::kMaxRank, tensor.rank);
  });
  if (!isWellFormed || !descr.data || !hasShape)
    return error.add("the npy header does not describe a plain array");
  if (!parseElementType(descr, expected, tensor))
    return error.add("npy element type '%.*s' cannot be read as %s", int(descr.size), descr.data,
                     kElements[expected].name);

  tensor.data = file.data + headerStart + headerBytes;
  int64_t needed = tensor.view().bytes(), present = file.data + file.size - tensor.data;
  if (needed >= 0 && needed <= present)
    return true;
  error.add("the file is cut short: %" PRId64 " bytes are too few for ", present);
  addType(error, tensor.view());
  return false;
}

bool writeNpy(FILE *stream, const TensorView &tensor, Message &error) {
  if (!npyName(tensor.element)[0])
    return error.add("npy cannot hold %s; use a raw file", kElements[tensor.element].name);
  if (tensor.rank > StoredTensor::kMaxRank)
    return error.add("npy cannot hold more than %d dimensions", StoredTensor::kMaxRank);
  Message header;
  header.add("{'descr': '%c%s', 'fortran_order': False, 'shape': (",
             kElements[tensor.element].bits == 8 ? '|' : '<', npyName(tensor.element));
  for (int64_t dim = 0; dim < tensor.rank; ++dim)
    header.add("%" PRId64 ",", tensor.sizes[dim]);
  header.add(")}");

  // Spaces and a newline pad the header so that the elements are aligned.
  constexpr size_t kAlignment = 64, kHeaderStart = kVersionEnd + sizeof(uint16_t);
  uint16_t length =
      ((kHeaderStart + strlen(header.text())) / kAlignment + 1) * kAlignment - kHeaderStart;
  fprintf(stream, "%s%c%c%c%c%-*s\n", kMagic, 1, 0, length & 0xff, length >> 8, length - 1,
          header.text());
  fwrite(tensor.data, 1, tensor.bytes(), stream);
  return true;
}

} // namespace kina::rt
