// Matrix units take factors of 8 or 16 bits, where a contraction's body has already widened them to
// its sums' type. This finds the narrow types, and gets a factor's elements back into them.
#pragma once

#include "codegen/gpu/Product.h"
#include "codegen/kernel/gpu/Nvidia.h"

namespace kina::gpu {

using nvidia::Factor, nvidia::Factors;

/// Whether every element of a side is exactly a `factor`.
bool fitsExactly(const Plan &plan, const Side &side, Factor factor);
/// Types in which the sides multiply exactly, or else as closely as the precision asks.
std::optional<Factors> chooseFactors(const LaunchBuilder &builder, const Side &left,
                                     const Side &right);
/// Whether a product is large enough to repay the wide tiles of matrix units.
bool fillsMatrixTile(const Product &product);

/// A side's neighbouring elements, in words of `Factor`s.
class Chunk {
public:
  /// Line `line` of the patch, or with no line its only step.
  Chunk(Scope &scope, Factor factor, const Patch &patch, std::optional<int64_t> line);

  /// Set if the chunk is a copy of these bytes of a buffer where `isWanted` holds or is null, and
  /// zero elsewhere.
  Reg pointer, isWanted;

  /// One vector, or one word.
  Reg cell() const;

private:
  Scope &scope;
  Factor factor;
  Regs values, isInside;
};

/// An element that is a stored one of type `factor`, merely widened, where `isWanted` holds or is
/// null. Elsewhere it is zero.
struct StoredFactor {
  Reg bits, isWanted;
  Scope::Origin origin;
};

std::optional<StoredFactor> findStored(const Scope &scope, Reg value, Factor factor);
Type elementTypeOf(Factor factor, MLIRContext *context);

} // namespace kina::gpu
