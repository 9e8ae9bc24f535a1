#include "Watch.h"

#include "DeviceArray.h"

#include <algorithm>
#include <cstring>
#include <span>

#define XXH_INLINE_ALL
// The default is too near for an array that comes from main memory.
#define XXH_PREFETCH_DIST 2048
#include <xxhash.h>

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

static void addRuns(XXH3_state_t &state, const char *start, size_t runBytes,
                    std::span<const Watch::Axis> axes) {
  if (axes.empty()) {
    XXH3_64bits_update(&state, start, runBytes);
    return;
  }
  for (size_t i = 0; i < axes.front().size; ++i)
    addRuns(state, start + i * axes.front().stride, runBytes, axes.subspan(1));
}

uint64_t Watch::digest() const {
  if (!samples.empty()) {
    std::vector<uint64_t> words(samples.size());
    std::ranges::transform(samples, words.begin(), wordAt);
    return XXH3_64bits(words.data(), words.size() * kWord);
  }
  if (bytes == 0 || axes.empty())
    return XXH3_64bits(memory, bytes);
  XXH3_state_t state = {};
  XXH3_64bits_reset(&state);
  addRuns(state, memory, runBytes, axes);
  return XXH3_64bits_digest(&state);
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
  nb::object runs = bounds[4];
  runBytes = nb::cast<size_t>(runs[0]);
  for (nb::handle axis : runs[1])
    axes.push_back({nb::cast<size_t>(axis[0]), nb::cast<size_t>(axis[1])});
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
         (!memory || digest() == firstDigest);
}

} // namespace kina::python
