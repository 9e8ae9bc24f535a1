#include "Watch.h"

#include "DeviceArray.h"

#include <cstring>

namespace kina::python {

constexpr size_t kWord = sizeof(uint64_t), kFewestSamples = 64;

static uint64_t wordAt(const char *place) {
  uint64_t word = 0;
  std::memcpy(&word, place, kWord);
  return word;
}

static size_t divideUp(size_t dividend, size_t divisor) { return (dividend - 1) / divisor + 1; }

/// One word from each of a row's equal parts. From row to row it moves along, so as to meet every
/// column. It is not zero if that can be helped, since scaling a sparse matrix would leave it so.
void Watch::takeSamples(size_t rowBytes, size_t rowStride) {
  constexpr uint32_t kGoldenRatio = 0x9e3779b9;
  size_t rows = divideUp(bytes, rowStride), rowWords = std::max<size_t>(rowBytes / kWord, 1);
  size_t parts = std::max(divideUp(rowBytes, kSampleSpacing),
                          divideUp(rows < kFewestSamples ? kFewestSamples : rowWords, rows));
  parts = std::min(parts, rowWords);
  samples.reserve(rows * parts);
  for (size_t row = 0; row < rows; ++row) {
    size_t start = row * rowStride;
    for (size_t i = 0; i < parts; ++i) {
      size_t words = (rowWords + i) / parts;
      size_t within = (row + (uint32_t(i * kGoldenRatio) * words >> 32)) % words;
      auto place = [&] { return memory + std::min(start + within * kWord, bytes - kWord); };
      for (size_t tried = 0; tried < words && wordAt(place()) == 0; ++tried)
        within = within + 1 == words ? 0 : within + 1;
      samples.push_back(place());
      start += words * kWord;
    }
  }
}

/// The address is mixed in, so that exchanging two rows changes the digest.
static uint64_t mixed(uint64_t word, const char *place) {
  constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;
  __uint128_t product = __uint128_t(word ^ uintptr_t(place)) * kMixer;
  return uint64_t(product) ^ uint64_t(product >> 64);
}

uint64_t Watch::digest() const {
  uint64_t sum = 0;
  for (const char *place : samples)
    sum += mixed(wordAt(place), place);
  if (!samples.empty())
    return sum;
  // One stream of loads cannot use a core's bandwidth.
  constexpr size_t kStreams = 4;
  size_t part = bytes / (kStreams * kWord) * kWord;
  for (size_t i = 0; i < part; i += kWord)
    for (size_t stream = 0; stream < kStreams; ++stream)
      sum += mixed(wordAt(memory + stream * part + i), memory + stream * part + i);
  for (size_t i = kStreams * part; i < bytes; ++i)
    sum += mixed(uint64_t(uint8_t(memory[i])) << 56, memory + i);
  return sum;
}

Watch::Watch(nb::handle value) : value(nb::borrow(value)), isTorch(nb::hasattr(value, "data_ptr")) {
  first = stamp();
}

Watch::Watch(nb::handle value, nb::handle bounds) : Watch(value) {
  // A tensor made in inference mode has no count.
  countsChanges = isTorch ? nb::hasattr(value, "_version") : nb::isinstance<DeviceArray>(value);
  first = stamp();
  if (bounds.is_none())
    return;
  memoryOwner = bounds[0];
  memory = reinterpret_cast<const char *>(nb::cast<uintptr_t>(bounds[1]));
  bytes = nb::cast<uintptr_t>(bounds[2]) - uintptr_t(memory);
  if (nb::object rows = bounds[3]; !rows.is_none() && bytes > kSampleSpacing)
    takeSamples(nb::cast<size_t>(rows[0]), nb::cast<size_t>(rows[1]));
  firstDigest = digest();
}

Watch::Stamp Watch::stamp() const {
  if (isTorch) {
    static nb::handle address = PyUnicode_InternFromString("data_ptr"),
                      version = PyUnicode_InternFromString("_version");
    return {nb::cast<uint64_t>(value.attr(address)()),
            countsChanges ? nb::cast<uint64_t>(value.attr(version)) : 0};
  }
  return {0, countsChanges ? nb::cast<DeviceArray &>(value).writes : 0};
}

bool Watch::holds(nb::handle given) const {
  // A list has no memory to compare.
  return given.is(value) && !PyList_Check(given.ptr()) && stamp() == first &&
         digest() == firstDigest;
}

} // namespace kina::python
