// Copies a contraction's operands into the layouts that its kernel reads.
#pragma once

#include "core/Builder.h"
#include "core/Contraction.h"

namespace kina {

/// What stands for one input of a contraction.
struct Operand {
  Value value;
  /// From the contraction's loops.
  AffineMap map;
  /// Whether its elements have been cast to the type of the sum.
  bool isWidened;
};

/// A `side` is the number of one of the contraction's inputs. The copies are built in front of it.
class OperandPacker {
public:
  explicit OperandPacker(const Contraction &contraction);

  /// The product of the loops' sizes, or -1 if one is dynamic.
  int64_t extentOf(ArrayRef<int64_t> loops) const;
  AffineMap mapOf(int side) const { return maps[side]; }

  /// Renumbers the reduction loops so that the innermost takes the shortest steps through an
  /// operand that is read in place.
  void sumInMemoryOrder(int side);

  Operand inPlace(int side);
  /// Panels of `width` along `panelLoop`, each of which runs through the whole reduction.
  Operand pack(int side, int64_t panelLoop, int64_t width, bool widens);
  /// Panels of `height` rows, which run through all of the side's free loops.
  Operand packRows(int side, int64_t height);
  /// A plain copy with `loop` innermost.
  Operand packWithInnermost(int side, int64_t loop);
  /// Like `pack`, with neighbours along the innermost reduction loop in the halves of one i32.
  Operand packPairs(int side, int64_t panelLoop, int64_t width);

  /// Replaces the contraction by one whose first input stands for `firstSide`.
  void replace(int firstSide, const Operand &first, const Operand &second);
  /// The same for two operands from `packPairs`.
  void replaceWithPairs(const Operand &first, const Operand &second);

private:
  /// Some of the loops as the dimensions of a copy, and the map from those to the input.
  struct Layout {
    SmallVector<int64_t> loops;
    Sizes sizes;
    AffineMap read;
  };

  Layout layoutFor(int side, SmallVector<int64_t> loops);
  Layout tileLayout(int side, int64_t panelLoop);
  Operand copy(int side, const Layout &layout, int64_t panelLoop, int64_t width, bool widens);
  Operand encode(Value packed, const Layout &layout, int64_t panelLoop, int64_t width,
                 bool isWidened);
  Value pairUp(int side, Value input, Sizes sizes, AffineMap read, int64_t dim);
  Value widen(int side, Value value);

  const Contraction &contraction;
  linalg::GenericOp generic;
  Builder b;
  Sizes loopSizes;
  SmallVector<AffineMap> maps;
  Type element;
};

/// Whether an integer in a generic's body is known to fit in an i16, because it was widened there
/// or before any views and padding.
bool fitsInI16(Value scalar);

} // namespace kina
