// What Kina refuses to compile, and why. docs/limits.md states each of these to users.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace kina::limits {

// Nesting. Parsers, passes and MLIR itself recurse on it, and some take time in its square.

/// Of Kina's brackets, prefix operators and keyword forms; of its tuples and types; of imports.
constexpr size_t kDeepestNesting = 500;
/// Of loops and branches once calls are inlined. It leaves room for the bodies of the innermost
/// ops.
constexpr size_t kDeepestRegions = kDeepestNesting + 12;
/// Of MLIR's brackets, attributes, types and locations. A region may open two brackets, and so does
/// each frame of a Python traceback.
constexpr size_t kDeepestMlir = 2000;
/// Of Kina's infix operators and postfix forms, and of its functions that call one another. The
/// elaborator has a stack of its own for these.
constexpr size_t kLongestChain = 25'000;

// Tensors.

/// NumPy's and PyTorch's limit, and that of the tensor files.
constexpr size_t kHighestRank = 64;
/// Far more than any memory holds, and few enough that no count of bytes or bits overflows.
constexpr int64_t kMostElements = int64_t(1) << 48;
/// Of what one entry keeps. Counts of bytes saturate here, so that their sums do not overflow.
constexpr int64_t kMostBytes = int64_t(1) << 50;

/// Empty and dynamic dimensions count as 1, since the strides of the others are still computed.
constexpr bool hasTooManyElements(std::span<const int64_t> shape) {
  int64_t room = kMostElements;
  for (int64_t size : shape)
    room /= std::max<int64_t>(size, 1);
  return room == 0;
}

// Growth. Each of these can double with every line of a small program.

/// Of one tuple, record, type, attribute or location, with each repeated part counted again.
constexpr size_t kMostParts = 1'000'000;
/// Of a list in square brackets, which holds a shape or axes.
constexpr size_t kLongestList = 1024;
/// Once calls are inlined, and in what one derivative is taken of. Each takes about a kilobyte.
constexpr size_t kMostOps = 4'000'000;
/// Of the values that the elaborator makes while it specialises functions: a few seconds' work, and
/// more for each node of the source, so that no program is refused just for being long.
constexpr size_t kMostTerms = 2'000'000, kMostTermsPerNode = 100;
/// One function literal may be active several times, as in `compose(compose(f, g), h)`. Beyond this
/// it is taken for recursion whose types keep changing.
constexpr unsigned kMostActivations = 256;
/// Of derivatives of derivatives. Each order multiplies the ops by three or four.
constexpr size_t kHighestOrder = 8;

} // namespace kina::limits
