// Reads the parts of a contraction's quantised weights (`core/WeightOps.td`), for the vectors of
// one panel and a span of the depth that lies within one group.
#pragma once

#include "codegen/cpu/ContractionNest.h"

namespace kina::cpu {

/// The steps in a span, where the rows are floats.
int64_t floatSpanOf(DequantizeOp weights);

/// Fills the nest's own panels with one pass of a block of its weights, as floats.
void unpackPanels(ContractionNest &nest, Reg columnBlock, Reg panelCount, Reg pass);

class QuantizedWeights {
public:
  /// The nest must be at the panel's first column.
  QuantizedWeights(ContractionNest &nest, int64_t span);

  /// Runs `body` for `count` spans from number `first`.
  void forEachSpan(Reg first, Reg count, function_ref<void()> body);

  /// Reads one of the tensors that make up an operand, at the current row or vector of columns.
  Reg load(unsigned side, Value tensor, const Index &last);
  Reg loadWeights(Value tensor, int64_t vector, const Index &last);

  // What the current span has, in f32, for each vector. They are null if the weights have none.

  SmallVector<Reg> loadZeros() { return loadPart(op.getZeros(), /*isSigned=*/false); }
  SmallVector<Reg> loadScales() { return loadLevels(op.getScales(), op.getBlockScales()); }
  SmallVector<Reg> loadOffsets() { return loadLevels(op.getOffsets(), op.getBlockOffsets()); }

  /// Of 5 or 6 bits: the eight fields that word number `word` begins, as two words of bytes.
  std::array<Reg, 2> joinPlanes(int64_t vector, const Index &word);

  /// Goes through the current span. `startWord` gets the number of each word, and `body` then gets
  /// each of its fields' place in it, with the weights as floats. They are left unscaled unless
  /// `scales` is set, which it must be if they have offsets.
  void forEachField(bool scales, function_ref<void(const Index &word)> startWord,
                    function_ref<void(int64_t place, ArrayRef<Reg> floats)> body);

  ContractionNest &nest;
  CodeBuilder &b;
  DequantizeOp op;
  llvm::Type *floats = nullptr;
  const int64_t span, lanes, vectors, bits, centre;
  Index currentSpan;

private:
  SmallVector<Reg> loadPart(Value tensor, bool isSigned = true);
  SmallVector<Reg> loadLevels(Value ofGroups, Value ofBlocks);
  Reg fieldAsFloat(Reg word, int64_t k);

  Index firstColumn;
};

} // namespace kina::cpu
