#include "codegen/cpu/QuantizedWeights.h"

#include "codegen/cpu/Vectorize.h"
#include "codegen/kernel/NarrowFloat.h"

#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

namespace kina::cpu {

int64_t floatSpanOf(DequantizeOp weights) {
  // Short enough for an accurate f32 sum.
  constexpr int64_t kLongestSpan = 256;
  return std::gcd(int64_t(weights.getGroupSize()), kLongestSpan);
}

QuantizedWeights::QuantizedWeights(ContractionNest &nest, int64_t span)
    : nest(nest), b(nest.b), op(nest.quantizedOperand(1)), span(span), lanes(b.target.lanes(4)),
      vectors(nest.blocking.tile.columns / lanes), bits(int64_t(op.getBits())),
      centre(int64_t(op.getCentre())), firstColumn(nest.loops[nest.columnLoop]) {
  floats = b.registerType(nest.element, lanes);
}

void QuantizedWeights::forEachSpan(Reg first, Reg count, function_ref<void()> body) {
  b.repeat(count, [&](Reg later) {
    currentSpan = Index::of(b.add(first, later));
    body();
  });
}

Reg QuantizedWeights::load(unsigned side, Value tensor, const Index &last) {
  AffineMap map = nest.generic.getIndexingMapsArray()[side];
  Indices indices;
  for (unsigned dim = 0; dim + 1 < map.getNumResults(); ++dim)
    indices.push_back(nest.loops[map.getDimPosition(dim)]);
  indices.push_back(last);
  llvm::SaveAndRestore inOrder(nest.scope.keepsLoadOrder, true);
  return loadTensor(nest.scope, tensor, indices, lanes);
}

Reg QuantizedWeights::loadWeights(Value tensor, int64_t vector, const Index &last) {
  nest.loops[nest.columnLoop] = firstColumn.plus(b, vector * lanes).consecutive(lanes);
  return load(1, tensor, last);
}

SmallVector<Reg> QuantizedWeights::loadPart(Value tensor, bool isSigned) {
  SmallVector<Reg> parts(vectors);
  if (!tensor)
    return parts;
  Index place = tensorTypeOf(tensor).getShape().back() == 1
                    ? 0
                    : Index::of(b.divide(currentSpan.value(b, 1), op.fieldsOf(tensor) / span));
  Type type = getElementTypeOrSelf(tensor);
  auto widen = [&](kernel::Code &, ArrayRef<kernel::Reg> x) {
    return kernel::Regs{kernel::widenFloat(resize(x[0], 32), type)};
  };
  for (int64_t vector = 0; vector < vectors; ++vector) {
    Reg stored = loadWeights(tensor, vector, place);
    if (type.isInteger())
      parts[vector] = isSigned ? b.CreateSIToFP(stored, floats) : b.CreateUIToFP(stored, floats);
    else
      parts[vector] = type.isF32() ? stored : vectorize(b, type.getContext(), stored, widen)[0];
  }
  return parts;
}

SmallVector<Reg> QuantizedWeights::loadLevels(Value ofGroups, Value ofBlocks) {
  SmallVector<Reg> parts = loadPart(ofGroups), shared = loadPart(ofBlocks);
  for (int64_t vector = 0; ofBlocks && vector < vectors; ++vector)
    parts[vector] = b.CreateFMul(parts[vector], shared[vector]);
  return parts;
}

std::array<Reg, 2> QuantizedWeights::joinPlanes(int64_t vector, const Index &word) {
  int64_t highBits = bits - 4, wordsPerHigh = 4 / highBits;
  Reg number = word.value(b, 1), low = loadWeights(op.getWords(), vector, word);
  Reg high = loadWeights(op.getHigh(), vector, Index::of(b.divide(number, wordsPerHigh)));
  Reg skipped = b.multiply(b.CreateAnd(number, wordsPerHigh - 1), b.size(2 * highBits));
  high = b.CreateLShr(high, b.splat(b.CreateTrunc(skipped, b.getInt32Ty()), lanes));
  auto join = [&](Reg nibbles, int64_t shift) {
    return b.CreateOr(b.CreateAnd(nibbles, 0x0f0f0f0f),
                      b.CreateAnd(b.CreateShl(high, shift), llvm::maxUIntN(highBits) * 0x10101010));
  };
  return {join(low, 4), join(b.CreateLShr(low, 4), 4 - highBits)};
}

/// Field number `k` of a word, less the centre. A mask leaves it in the fraction of a float whose
/// exponent makes it count in ones; then that power is subtracted. Both steps are exact.
Reg QuantizedWeights::fieldAsFloat(Reg word, int64_t k) {
  constexpr int64_t kFraction = 23, kExponentBits = 0x7f800000;
  int64_t shift = 8 * (k % 4) + (bits == 4 ? 4 * (k / 4) : 0), place = shift % 16;
  float power = std::ldexp(1.0F, int(kFraction - place));
  Reg half = b.CreateOr(shift < 16 ? word : b.CreateLShr(word, 16), kExponentBits);
  Reg biased = b.CreateAnd(half, std::bit_cast<uint32_t>(power) | llvm::maxUIntN(bits) << place);
  return b.CreateFSub(b.CreateBitCast(biased, floats),
                      llvm::ConstantFP::get(floats, power + float(centre)));
}

void QuantizedWeights::forEachField(bool scales, function_ref<void(const Index &)> startWord,
                                    function_ref<void(int64_t, ArrayRef<Reg>)> body) {
  SmallVector<Reg> zeros = loadZeros(), offsets = loadOffsets();
  SmallVector<Reg> factors = scales ? loadScales() : loadPart({});
  int64_t perWord = op.fieldsOf(op.getWords());
  b.repeat(b.size(span / perWord), [&](Reg within) {
    Index word = (currentSpan * (span / perWord)).plus(b, Index::of(within));
    startWord(word);
    SmallVector<std::array<Reg, 2>> stored(vectors);
    for (auto [vector, halves] : llvm::enumerate(stored))
      if (op.getHigh())
        halves = joinPlanes(int64_t(vector), word);
      else
        halves.fill(loadWeights(op.getWords(), int64_t(vector), word));
    SmallVector<Reg> values(vectors);
    for (int64_t k = 0; k < perWord; ++k) {
      for (auto [vector, value] : llvm::enumerate(values)) {
        value = fieldAsFloat(stored[vector][k / 4], k);
        if (zeros[0])
          value = b.CreateFSub(value, zeros[vector]);
        if (offsets[0] && factors[0])
          value = b.multiplyAdd(value, factors[vector], offsets[vector]);
        else if (offsets[0])
          value = b.CreateFAdd(value, offsets[vector]);
        else if (factors[0])
          value = b.CreateFMul(value, factors[vector]);
      }
      nest.loops[nest.contraction.reductionLoops[0]] = (word * perWord).plus(b, k);
      body(k, values);
    }
  });
}

void unpackPanels(ContractionNest &nest, Reg columnBlock, Reg panelCount, Reg pass) {
  CodeBuilder &b = nest.b;
  const PanelBlock &block = nest.ownPanels;
  int64_t span = floatSpanOf(nest.quantizedOperand(1));
  auto [firstStep, steps] = nest.stepsOf(pass);
  b.repeat(panelCount, [&](Reg panel) {
    nest.loops[nest.columnLoop] =
        (Index::of(columnBlock) * nest.blockColumns()).plus(b, Index::of(panel) * block.width);
    QuantizedWeights weights(nest, span);
    auto store = [&](int64_t, ArrayRef<Reg> floats) {
      Index step = nest.loops[nest.contraction.reductionLoops[0]].plus(b, firstStep * -1);
      Index offset = block.offsetOf(b, Index::of(panel), step);
      for (auto [vector, value] : llvm::enumerate(floats))
        storeElements(b, value, block.memory,
                      offset.plus(b, int64_t(vector) * weights.lanes).consecutive(weights.lanes),
                      block.element, weights.lanes);
    };
    weights.forEachSpan(b.divide(firstStep.value(b, 1), span), b.divide(steps, span), [&] {
      weights.forEachField(/*scales=*/true, [](const Index &) {}, store);
    });
  });
}

} // namespace kina::cpu
