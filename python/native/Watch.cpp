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

constexpr uint64_t kMixer = 0x9e3779b97f4a7c15;

/// `key` differs from place to place, so that exchanging two rows changes the digest. Vectors can
/// multiply the halves of a word, and adding the word keeps a half of zero from hiding the other.
template <typename Words>
[[gnu::always_inline]] static inline void mixInto(Words &sum, const Words &word, const Words &key) {
  Words keyed = word ^ key;
  sum += (keyed & UINT32_MAX) * (keyed >> 32) + word;
}

#ifdef __x86_64__
[[gnu::target_clones("avx2", "default")]]
#endif
static uint64_t digestOf(const char *memory, size_t bytes) {
  using Words [[gnu::vector_size(4 * kWord)]] = uint64_t;
  // One stream of loads cannot use a core's bandwidth.
  constexpr size_t kStreams = 4;
  size_t part = bytes / (kStreams * sizeof(Words)) * sizeof(Words);
  Words sums = {}, keys = Words{1, 2, 3, 4} * kMixer;
  for (size_t i = 0; i < part; i += sizeof(Words)) {
    for (size_t stream = 0; stream < kStreams; ++stream, keys += 4 * kMixer) {
      Words words;
      std::memcpy(&words, memory + stream * part + i, sizeof(words));
      mixInto(sums, words, keys);
    }
  }
  uint64_t sum = sums[0] + sums[1] + sums[2] + sums[3];
  for (size_t i = kStreams * part; i < bytes; ++i)
    mixInto<uint64_t>(sum, uint8_t(memory[i]), ~i * kMixer);
  return sum;
}

uint64_t Watch::digest() const {
  if (samples.empty())
    return digestOf(memory, bytes);
  uint64_t sum = 0;
  for (const char *place : samples)
    mixInto<uint64_t>(sum, wordAt(place), uintptr_t(place) * kMixer);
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
