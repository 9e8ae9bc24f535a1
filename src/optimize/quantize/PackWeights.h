// Takes a dequantised matrix apart, and packs each part for the tile.
#pragma once

#include "core/WeightOps.h"
#include "optimize/quantize/Derivation.h"
#include "optimize/quantize/WeightFormula.h"

namespace kina {

/// A matrix with one group is padded to a multiple of this depth, and rows are quantised in groups
/// of at most this size.
constexpr int64_t kDepthBlock = 32;

class WeightPacker {
public:
  /// `widen` gives the f32 factor for an element of `matrix`. `order` lists the matrix's
  /// dimensions: any batch, the columns, and then `depthRank` that are summed over.
  WeightPacker(Builder &b, Value matrix, function_ref<Value(Value)> widen, ArrayRef<int64_t> order,
               int64_t depthRank, Roundings roundings);
  ~WeightPacker() { whole.erase(); }

  /// Whether the matrix is made from integers at all.
  bool isQuantized() const { return formula.has_value(); }
  /// Whether its groups also suit the tile.
  bool canPack() const;
  /// Gives the matrix as [batch..., columns, depth], in panels of `width`. If it `roundsScales`,
  /// 4-bit weights with f32 offsets store those and their scales as bf16, which saves a sixth of
  /// the bytes.
  DequantizeOp pack(int64_t width, bool roundsScales);

private:
  using Loops = LoopTree::Loops;
  using Part = WeightFormula::Part;

  using Formula = function_ref<Value(function_ref<Value(Value)> copy)>;

  /// How many of the depth's loops a scalar of the body changes with, from the outermost on.
  size_t depthRankOf(Value scalar);
  int64_t chooseBits() const;
  bool dependsOn(Value scalar, int64_t loop);
  /// Computes something from the body's scalars at each point of `loops`, as [batch..., columns,
  /// rest].
  Value tabulate(ArrayRef<int64_t> loops, Formula body);
  /// Each word has the bytes of four fields.
  Value tabulateQuads();
  /// `body` at each point of the depth's first `rank` loops, in panels.
  Value packTable(size_t rank, int64_t width, Formula body);
  /// A scale or offset for each group, and null; or bytes, and their factor for each block.
  std::pair<Value, Value> packLevels(Part part, int64_t width, bool rounds);
  Value packPart(Part part, int64_t width, bool rounds = false);

  Builder &b;
  LoopTree tree;
  /// The sizes of the batch and the columns, and then the loops of those and of the depth.
  Sizes leadingSizes;
  Loops leading, depth;
  /// Computes every weight, on those loops. Each input's own loops are in `inputLoops`.
  linalg::GenericOp whole;
  SmallVector<Loops> inputLoops;
  std::optional<WeightFormula> formula;
  /// How many of the depth's loops count groups.
  size_t groupRank = 0;
};

} // namespace kina
