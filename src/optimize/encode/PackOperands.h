// Copies a contraction's operands into the layouts that its kernel reads.
#pragma once

#include "core/Builder.h"
#include "optimize/encode/ChooseDot.h"

namespace kina {

/// What stands for one input of a contraction.
struct ContractionInput {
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
  ArrayRef<AffineMap> allMaps() const { return maps; }

  /// Renumbers the reduction loops so that the innermost takes the shortest steps through an
  /// operand that is read in place.
  void sumInMemoryOrder(int side);

  ContractionInput inPlace(int side);
  /// Panels of `width` along `panelLoop`, each of which runs through the whole reduction.
  ContractionInput pack(int side, int64_t panelLoop, int64_t width, bool widens);
  /// Panels of `height` rows, which run through all of the side's free loops.
  ContractionInput packRows(int side, int64_t height);
  /// A plain copy with `loop` innermost.
  ContractionInput packWithInnermost(int side, int64_t loop);

  /// Replaces the contraction by one whose first input stands for `firstSide`.
  void replace(int firstSide, const ContractionInput &first, const ContractionInput &second);
  /// Replaces the contraction by one of words, which hold neighbours along the innermost reduction
  /// loop.
  void replaceWithDots(const DotChoice &choice, int64_t columnLoop, int64_t width);

private:
  /// Some of the loops as the dimensions of a copy, and the map from those to the input.
  struct Layout {
    SmallVector<int64_t> loops;
    Sizes sizes;
    AffineMap read;
  };

  Layout layoutFor(int side, SmallVector<int64_t> loops);
  Layout tileLayout(int side, int64_t panelLoop);
  ContractionInput copy(int side, const Layout &layout, int64_t panelLoop, int64_t width,
                        bool widens);
  ContractionInput encode(Value packed, const Layout &layout, int64_t panelLoop, int64_t width,
                          bool isWidened);
  Value widen(int side, Value value);

  // In PackFields.cpp.
  Value narrowInput(const DotOperand &operand);
  ContractionInput wordsInPlace(const DotOperand &operand);
  ContractionInput wordsInPanels(const DotOperand &operand, int64_t panelLoop, int64_t width);
  ContractionInput sumsOf(int side);

  const Contraction &contraction;
  linalg::GenericOp generic;
  Builder b;
  Sizes loopSizes;
  SmallVector<AffineMap> maps;
  Type element;
};

/// Applies to `value` the casts that lead from an argument of a body to `last`.
Value repeatCasts(Builder &b, Value last, Value value);

} // namespace kina
