// Tells whether an array has changed in place since it was bound.
#pragma once

#include "Loan.h"

namespace kina::python {

/// It compares a digest of the array, and also the count of changes that PyTorch and Kina keep for
/// their own. Of a large array that is promised not to change, it reads only samples: each row has
/// one, and so has any run of 2 * kSampleSpacing bytes.
class Watch {
public:
  static constexpr size_t kSampleSpacing = 4096;

  struct Axis {
    size_t size, stride;
  };

  Watch() = default;
  /// Looks only at where the elements are.
  explicit Watch(nb::handle value);
  /// Also looks for changes to them. `bounds` is what the adapter's `find_memory` gives.
  Watch(nb::handle value, nb::handle bounds);

  bool holds(nb::handle given) const;

private:
  /// The address of its elements, and its count of changes.
  using Stamp = std::pair<uint64_t, uint64_t>;

  Stamp stamp() const;
  void takeSamples(size_t rowBytes, size_t rowStride);
  uint64_t digest() const;

  /// Holding it keeps another object from taking its identity.
  nb::object value;
  bool isTorch = false, countsChanges = false;
  Stamp first;
  nb::object memoryOwner;
  const char *memory = nullptr;
  size_t bytes = 0;
  /// The elements lie in runs of this length, along these axes, the outermost first.
  size_t runBytes = 0;
  std::vector<Axis> axes;
  /// Empty if all of the runs are read.
  std::vector<const char *> samples;
  uint64_t firstDigest = 0;
};

} // namespace kina::python
