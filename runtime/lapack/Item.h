// What a routine works with: one matrix of a batch, in LAPACK's order, and memory to work in.
#pragma once

#include "lapack/Lapack.h"
#include "lapack/Loader.h"

#include <stdlib.h>

namespace kina::rt {

/// Fortran takes integers by address. On a little-endian machine, one of 64 bits serves a library
/// that reads 32 as well.
using FortranInteger = int64_t;
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

/// Fortran takes the length of each string after the other arguments.
constexpr size_t kOneLetter = 1;

/// `Parts` is 2 for complex numbers.
template <typename RealType, int Parts>
class Item {
public:
  using Real = RealType;
  struct Number {
    Real parts[Parts];
  };
  static constexpr bool kIsComplex = Parts == 2;

  Item(const LapackProblem &problem, LapackFunction function, void *const *tensors)
      : options(problem.options), m(problem.rows), n(problem.columns), least(m < n ? m : n),
        leading(m > 1 ? m : 1), reflectors(problem.reflectors), function(function),
        tensors(tensors) {}
  Item(const Item &) = delete;
  ~Item() {
    for (void *block : blocks)
      free(block);
    free(work);
  }

  /// Moves to a matrix of the batch.
  void select(int64_t position) {
    item = position;
    info = usedBlocks = 0;
  }

  /// This item's `count` elements of an operand or result.
  template <typename T>
  T *part(int tensor, int64_t count) const {
    return static_cast<T *>(tensors[tensor]) + item * count;
  }

  /// Memory for `count` elements, which the next item gets again. Check `hasMemory` before use.
  template <typename T>
  T *scratch(int64_t count) {
    void *&block = blocks[usedBlocks++];
    if (!block)
      block = calloc(count + 1, sizeof(T));
    hasMemory &= block != nullptr;
    return static_cast<T *>(block);
  }

  /// A column-major copy of an operand.
  Number *load(int tensor, int64_t rows, int64_t columns) {
    auto *copy = scratch<Number>(rows * columns);
    if (copy)
      transpose(part<Number>(tensor, rows * columns), copy, rows, columns);
    return copy;
  }
  void store(int tensor, const Number *columnMajor, int64_t rows, int64_t columns) const {
    transpose(columnMajor, part<Number>(tensor, rows * columns), columns, rows);
  }
  void storeInfo(int tensor) const { *part<int32_t>(tensor, 1) = int32_t(info); }

  /// Between a tensor's integers and an array of the library's.
  void loadIntegers(int tensor, FortranInteger *to, int64_t count) const {
    if (!function.hasWideIntegers)
      memcpy(to, part<int32_t>(tensor, count), count * sizeof(int32_t));
    for (int64_t i = 0; function.hasWideIntegers && i < count; ++i)
      to[i] = part<int32_t>(tensor, count)[i];
  }
  void storeIntegers(int tensor, const FortranInteger *from, int64_t count) const {
    if (!function.hasWideIntegers)
      memcpy(part<int32_t>(tensor, count), from, count * sizeof(int32_t));
    for (int64_t i = 0; function.hasWideIntegers && i < count; ++i)
      part<int32_t>(tensor, count)[i] = int32_t(from[i]);
  }

  template <typename... Arguments>
  void call(Arguments... arguments) const {
    reinterpret_cast<void (*)(Arguments...)>(function.address)(arguments...);
  }

  /// Calls `routine(work, &length)`; for the first item, first to ask for that length.
  template <typename Routine>
  void withWorkspace(Routine routine) {
    if (!work) {
      Number wanted = {};
      workLength = -1;
      routine(&wanted, &workLength);
      // The answer is a float, which may have been rounded down.
      double roundedUp = wanted.parts[0] * (1 + 0x1p-22) + 1;
      workLength = roundedUp < INT32_MAX ? FortranInteger(roundedUp) : 0;
      work = workLength > 0 ? static_cast<Number *>(calloc(workLength, sizeof(Number))) : nullptr;
    }
    hasMemory &= work != nullptr;
    if (work)
      routine(work, &workLength);
  }

  const char *const options;
  /// The first operand's rows and columns, the lesser of them, and the stride of its columns.
  const FortranInteger m, n, least, leading;
  const FortranInteger reflectors;
  FortranInteger info = 0;
  bool hasMemory = true;

private:
  /// One dimension of a transpose.
  struct Side {
    int64_t length, fromStride, toStride;
  };

  /// In strips across the longer side, so that both matrices use the whole of each cache line. The
  /// inner loop runs along that side, and is long for a narrow matrix, such as a fit's Jacobian.
  static void transpose(const Number *from, Number *to, int64_t rows, int64_t columns) {
    if (rows <= 1 || columns <= 1) {
      memcpy(to, from, rows * columns * sizeof(Number));
      return;
    }
    Side down{rows, columns, 1}, across{columns, 1, rows};
    Side inner = rows < columns ? across : down, outer = rows < columns ? down : across;
    constexpr int64_t kStripBytes = 8192, kLeastRun = 8;
    int64_t run = kLeastRun * (1 + kStripBytes / (kLeastRun * outer.length * sizeof(Number)));
    for (int64_t start = 0; start < inner.length; start += run) {
      int64_t end = start + run < inner.length ? start + run : inner.length;
      for (int64_t i = 0; i < outer.length; ++i)
#pragma clang loop vectorize(disable) unroll_count(4)
        for (int64_t j = start; j < end; ++j)
          to[i * outer.toStride + j * inner.toStride] =
              from[i * outer.fromStride + j * inner.fromStride];
    }
  }

  LapackFunction function;
  void *const *tensors;
  int64_t item = 0;
  void *blocks[6] = {};
  int usedBlocks = 0;
  Number *work = nullptr;
  FortranInteger workLength = 0;
};

} // namespace kina::rt
