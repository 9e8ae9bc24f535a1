#include "formats/Text.h"

#include "base/SmallFloat.h"

#include <inttypes.h>

namespace kina::rt {

template <typename T>
static T at(const TensorView &tensor, int64_t index) {
  T value;
  memcpy(&value, tensor.data + index * int64_t(sizeof(T)), sizeof(T));
  return value;
}

uint64_t integerAt(const TensorView &tensor, int64_t index) {
  const ElementInfo &element = kElements[tensor.element];
  uint64_t bits = 0;
  if (element.bits == 4)
    bits = (at<uint8_t>(tensor, index / 2) >> (index % 2 * 4)) & 0xf;
  else
    memcpy(&bits, tensor.data + index * (element.bits / 8), element.bits / 8);
  int unused = 64 - element.bits;
  return element.kind == ElementKind::Signed ? uint64_t(int64_t(bits << unused) >> unused) : bits;
}

double floatAt(const TensorView &tensor, int64_t index) {
  switch (tensor.element) {
  case KINA_F8E4M3FN:
    return kF8E4M3FN.decode(at<uint8_t>(tensor, index));
  case KINA_F8E5M2:
    return kF8E5M2.decode(at<uint8_t>(tensor, index));
  case KINA_F16:
    return kF16.decode(at<uint16_t>(tensor, index));
  case KINA_BF16:
    return kBF16.decode(at<uint16_t>(tensor, index));
  case KINA_F32:
  case KINA_COMPLEX_F32:
    return at<float>(tensor, index);
  default:
    return at<double>(tensor, index);
  }
}

/// The sign of a NaN means nothing, and differs between processors.
static double printable(double value) { return __builtin_isnan(value) ? __builtin_nan("") : value; }

void printElement(FILE *stream, const TensorView &tensor, int64_t index) {
  switch (kElements[tensor.element].kind) {
  case ElementKind::Signed:
    fprintf(stream, "%" PRId64, int64_t(integerAt(tensor, index)));
    break;
  case ElementKind::Boolean:
  case ElementKind::Unsigned:
    fprintf(stream, "%" PRIu64, integerAt(tensor, index));
    break;
  case ElementKind::Float:
    fprintf(stream, "%G", printable(floatAt(tensor, index)));
    break;
  case ElementKind::Complex:
    fprintf(stream, "(%G,%G)", printable(floatAt(tensor, 2 * index)),
            printable(floatAt(tensor, 2 * index + 1)));
    break;
  }
}

/// The number of bracketed groups that begin at an element, or end before it.
static int64_t boundariesAt(const TensorView &tensor, int64_t index) {
  int64_t count = 0;
  for (int64_t dim = tensor.rank - 1; dim > 0 && index % tensor.sizes[dim] == 0; --dim, ++count)
    index /= tensor.sizes[dim];
  return count;
}

static void repeat(FILE *stream, char character, int64_t count) {
  for (; count > 0; --count)
    fputc(character, stream);
}

void printTensor(FILE *stream, const TensorView &tensor, int64_t elementLimit) {
  for (int64_t dim = 0; dim < tensor.rank; ++dim)
    fprintf(stream, "%" PRId64 "x", tensor.sizes[dim]);
  fprintf(stream, "%s=", kElements[tensor.element].name);
  int64_t count = elementCount(tensor.sizes, tensor.rank);
  if (count == 0)
    return;
  for (int64_t index = 0; index < count; ++index) {
    int64_t boundaries = boundariesAt(tensor, index);
    repeat(stream, ']', index > 0 ? boundaries : 0);
    repeat(stream, '[', boundaries);
    if (index == elementLimit) {
      fputs("...", stream);
      break;
    }
    repeat(stream, ' ', index > 0 && boundaries == 0);
    printElement(stream, tensor, index);
  }
  repeat(stream, ']', tensor.rank - 1);
}

void printLine(FILE *stream, const char *const *texts, const TensorView *tensors, size_t count) {
  flockfile(stream);
  for (size_t i = 0; i < count; ++i) {
    fputs(texts[i], stream);
    if (tensors[i].rank == 0)
      printElement(stream, tensors[i], 0);
    else
      printTensor(stream, tensors[i], kDefaultElementLimit);
  }
  fprintf(stream, "%s\n", texts[count]);
  fflush(stream);
  funlockfile(stream);
}

} // namespace kina::rt
