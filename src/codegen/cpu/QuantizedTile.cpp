// The tile of a product with quantised weights. It reads their words as they are stored, for any
// number of rows, and goes through the depth in spans that lie within one group:
//
//   each span:  partial[row] = sum of x[row, k] * (field[k] - centre)       in registers
//               sums[row] += partial[row] * scale                           in scratch memory
//
// With f32 rows, a field becomes a float in two ops, which run beside the multiply-adds. With rows
// of bytes, a dot instruction takes two or four fields, and the row's scale joins the weights'.

#include "codegen/cpu/Dots.h"
#include "codegen/cpu/Lookahead.h"
#include "codegen/cpu/ReadAhead.h"
#include "codegen/cpu/Vectorize.h"
#include "codegen/kernel/NarrowFloat.h"

#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

namespace kina::cpu {
namespace {

class QuantizedTileEmitter {
public:
  QuantizedTileEmitter(ContractionNest &nest, const Tile &tile)
      : nest(nest), tile(tile), b(nest.b), weights(nest.quantizedOperand(1)),
        bytes(nest.quantizedOperand(0)), depthLoop(nest.contraction.reductionLoops[0]),
        firstColumn(nest.loops[nest.columnLoop]), lanes(b.target.lanes(4)),
        vectors(nest.blocking.tile.columns / lanes), height(std::ssize(tile.rows)),
        bits(int64_t(weights.getBits())), centre(int64_t(weights.getCentre())),
        floats(b.registerType(nest.element, lanes)),
        roundBytes(vectors * b.target.vectorBytes * (bytes ? bits / 4 : 1)) {
    if (isOnlyTile(nest, tile) && comesFromMemory(nest, weights.getWords()))
      readAhead.emplace(nest, weights.getWords());
    else
      lookahead.emplace(nest, tile, weights.getWords(), roundBytes);
  }

  void run() {
    // Short enough for an accurate f32 sum.
    constexpr int64_t kLongestSpan = 256;
    auto group = int64_t(weights.getGroupSize());
    span = bytes ? int64_t(bytes.getGroupSize()) : std::gcd(group, kLongestSpan);
    for (int64_t i = 0; i < height * vectors; ++i)
      storeElements(b, llvm::Constant::getNullValue(floats), nest.sums, placeOfSum(i), nest.element,
                    lanes);
    b.repeat(b.divide(nest.sizes[depthLoop], span), [&](Reg number) {
      currentSpan = Index::of(spanNumber = number);
      bytes ? addSpanOfBytes() : addSpanOfFloats();
    });
  }

private:
  void prefetch(const Index &round) {
    readAhead ? readAhead->fetch(round * roundBytes, roundBytes) : lookahead->fetch();
  }

  Index placeOfSum(int64_t i) const {
    return tile.firstSum.plus(b, i / vectors * nest.blockColumns() + i % vectors * lanes)
        .consecutive(lanes);
  }

  /// Reads one of the tensors that make up an operand, at the current row or vector of columns.
  Reg load(unsigned side, Value tensor, const Index &last) {
    AffineMap map = nest.generic.getIndexingMapsArray()[side];
    Indices indices;
    for (unsigned dim = 0; dim + 1 < map.getNumResults(); ++dim)
      indices.push_back(nest.loops[map.getDimPosition(dim)]);
    indices.push_back(last);
    llvm::SaveAndRestore inOrder(nest.scope.keepsLoadOrder, true);
    return loadTensor(nest.scope, tensor, indices, lanes);
  }

  Reg loadWeights(Value tensor, int64_t vector, const Index &last) {
    nest.loops[nest.columnLoop] = firstColumn.plus(b, vector * lanes).consecutive(lanes);
    return load(1, tensor, last);
  }

  Reg loadRow(Value tensor, int64_t row, const Index &last) {
    nest.setRow(tile.rows[row]);
    return load(0, tensor, last);
  }

  /// What the current span has of a tensor, in f32, for each vector. They are null if it is.
  SmallVector<Reg> loadPart(Value tensor, bool isSigned = true) {
    SmallVector<Reg> parts(vectors);
    if (!tensor)
      return parts;
    Index place = tensorTypeOf(tensor).getShape().back() == 1
                      ? 0
                      : Index::of(b.divide(spanNumber, weights.fieldsOf(tensor) / span));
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

  SmallVector<Reg> loadLevels(Value ofGroups, Value ofBlocks) {
    SmallVector<Reg> parts = loadPart(ofGroups), shared = loadPart(ofBlocks);
    for (int64_t vector = 0; ofBlocks && vector < vectors; ++vector)
      parts[vector] = b.CreateFMul(parts[vector], shared[vector]);
    return parts;
  }
  SmallVector<Reg> loadZeros() { return loadPart(weights.getZeros(), /*isSigned=*/false); }
  SmallVector<Reg> loadScales() {
    return loadLevels(weights.getScales(), weights.getBlockScales());
  }
  SmallVector<Reg> loadOffsets() {
    return loadLevels(weights.getOffsets(), weights.getBlockOffsets());
  }

  /// Of 5 or 6 bits: the eight fields that word number `word` begins, as two words of bytes.
  std::array<Reg, 2> joinPlanes(int64_t vector, const Index &word) {
    int64_t highBits = bits - 4, wordsPerHigh = 4 / highBits;
    Reg number = word.value(b, 1), low = loadWeights(weights.getWords(), vector, word);
    Reg high = loadWeights(weights.getHigh(), vector, Index::of(b.divide(number, wordsPerHigh)));
    Reg skipped = b.multiply(b.CreateAnd(number, wordsPerHigh - 1), b.size(2 * highBits));
    high = b.CreateLShr(high, b.splat(b.CreateTrunc(skipped, b.getInt32Ty()), lanes));
    auto join = [&](Reg nibbles, int64_t shift) {
      return b.CreateOr(
          b.CreateAnd(nibbles, 0x0f0f0f0f),
          b.CreateAnd(b.CreateShl(high, shift), llvm::maxUIntN(highBits) * 0x10101010));
    };
    return {join(low, 4), join(b.CreateLShr(low, 4), 4 - highBits)};
  }

  void addToSum(int64_t i, Reg partial, Reg scale) {
    // A plain load would let LLVM keep the sums in registers, and spill others.
    Reg sum = loadElements(b, nest.sums, placeOfSum(i), nest.element, lanes, LoadKind::InOrder);
    sum = scale ? b.multiplyAdd(partial, scale, sum) : b.CreateFAdd(sum, partial);
    storeElements(b, sum, nest.sums, placeOfSum(i), nest.element, lanes);
  }

  /// Field number `k` of a word, less the centre. A mask leaves it in the fraction of a float whose
  /// exponent makes it count in ones; then that power is subtracted. Both steps are exact.
  Reg fieldAsFloat(Reg word, int64_t k) {
    constexpr int64_t kFraction = 23, kExponentBits = 0x7f800000;
    int64_t shift = 8 * (k % 4) + (bits == 4 ? 4 * (k / 4) : 0), place = shift % 16;
    float power = std::ldexp(1.0F, int(kFraction - place));
    Reg half = b.CreateOr(shift < 16 ? word : b.CreateLShr(word, 16), kExponentBits);
    Reg biased = b.CreateAnd(half, std::bit_cast<uint32_t>(power) | llvm::maxUIntN(bits) << place);
    return b.CreateFSub(b.CreateBitCast(biased, floats),
                        llvm::ConstantFP::get(floats, power + float(centre)));
  }

  void addSpanOfFloats() {
    // Few rows get several chains of sums, so as not to wait for each multiply-add.
    int64_t count = height * vectors,
            chains = llvm::divideCeil(b.target.vectorRegisters / 4, count);
    SmallVector<Variable> partials;
    for (int64_t i = 0; i < chains * count; ++i)
      partials.push_back(b.variableHolding(llvm::Constant::getNullValue(floats)));
    SmallVector<Reg> zeros = loadZeros(), offsets = loadOffsets();
    // An offset is added to each weight, which must be scaled by then.
    SmallVector<Reg> earlyScales = offsets[0] ? loadScales() : loadPart({});

    int64_t perWord = weights.fieldsOf(weights.getWords());
    b.repeat(b.size(span / perWord), [&](Reg within) {
      Index word = (currentSpan * (span / perWord)).plus(b, Index::of(within));
      prefetch(word);
      SmallVector<Reg> factors(vectors);
      SmallVector<std::array<Reg, 2>> stored(vectors);
      for (auto [vector, halves] : llvm::enumerate(stored))
        if (weights.getHigh())
          halves = joinPlanes(int64_t(vector), word);
        else
          halves.fill(loadWeights(weights.getWords(), int64_t(vector), word));
      for (int64_t k = 0; k < perWord; ++k) {
        for (auto [vector, factor] : llvm::enumerate(factors)) {
          factor = fieldAsFloat(stored[vector][k / 4], k);
          if (zeros[0])
            factor = b.CreateFSub(factor, zeros[vector]);
          if (offsets[0])
            factor = earlyScales[0] ? b.multiplyAdd(factor, earlyScales[vector], offsets[vector])
                                    : b.CreateFAdd(factor, offsets[vector]);
        }
        nest.loops[depthLoop] = (word * perWord).plus(b, k);
        Variable *partial = partials.begin() + k % chains * count;
        for (const Indices &row : tile.rows) {
          nest.setRow(row);
          Reg x = nest.factor(0, lanes);
          for (Reg factor : factors) {
            b.set(*partial, b.multiplyAdd(x, factor, b.get(*partial)));
            ++partial;
          }
        }
      }
    });

    SmallVector<Reg> scales = offsets[0] ? loadPart({}) : loadScales();
    for (int64_t i = 0; i < count; ++i) {
      Reg partial = b.get(partials[i]);
      for (int64_t chain = 1; chain < chains; ++chain)
        partial = b.CreateFAdd(partial, b.get(partials[chain * count + i]));
      addToSum(i, partial, scales[i % vectors]);
    }
  }

  /// Flipping its top bit takes 128 from a byte and gives it a sign.
  bool flips() const { return bits == 8 && nest.dot->left == Field::S8; }

  /// The first or the second four fields of a round, as bytes. The first leaves in `rest` what it
  /// has read of the second.
  Reg loadQuad(int64_t vector, const Index &round, int64_t quad, Reg &rest) {
    if (bits == 8) {
      Reg word = loadWeights(weights.getWords(), vector, (round * 2).plus(b, quad));
      return flips() ? b.CreateXor(word, 0x80808080) : word;
    }
    if (bits == 4) {
      rest = quad == 0 ? loadWeights(weights.getWords(), vector, round) : b.CreateLShr(rest, 4);
      return b.CreateAnd(rest, 0x0f0f0f0f);
    }
    if (quad == 1)
      return rest;
    auto [first, second] = joinPlanes(vector, round);
    rest = second;
    return first;
  }

  /// The first or the second two bytes of each word, in 16 bits each.
  Reg widenPair(Reg words, int64_t pair) {
    auto count = int(4 * lanes);
    SmallVector<int> places;
    for (auto first = int(2 * pair); first < count; first += 4)
      places.append({first, count, first + 1, count});
    auto *type = llvm::FixedVectorType::get(b.getInt8Ty(), count);
    Reg spread = b.CreateShuffleVector(b.CreateBitCast(words, type),
                                       llvm::Constant::getNullValue(type), places);
    return b.CreateBitCast(spread, words->getType());
  }

  /// For each row and vector, the sum over the span of `byte * (field - centre)`.
  SmallVector<Reg> sumSpanOfBytes() {
    auto startOf = [&](int64_t row) {
      Reg total = b.splat(loadRow(bytes.getSums(), row, currentSpan), lanes);
      return b.CreateMul(
          total, llvm::ConstantInt::getSigned(total->getType(), (flips() ? 128 : 0) - centre));
    };
    // Sixteen products of a byte and four bits fit in 16 bits, so such sums are widened only once.
    bool inHalves = bits == 4 && nest.dot->result == DotInstruction::Result::Halves;
    auto *halves = llvm::FixedVectorType::get(b.getInt16Ty(), 2 * lanes);
    SmallVector<Variable> partials;
    for (int64_t row = 0; row < height; ++row) {
      Reg start = inHalves ? llvm::Constant::getNullValue(halves) : startOf(row);
      for (int64_t vector = 0; vector < vectors; ++vector)
        partials.push_back(b.variableHolding(start));
    }

    constexpr int64_t kQuadsPerRound = 2;
    int64_t stepsPerQuad = bitsOf(nest.dot->right) / 8, steps = kQuadsPerRound * stepsPerQuad;
    b.repeat(b.size(span / 4 / kQuadsPerRound), [&](Reg within) {
      Index round = (currentSpan * (span / 4 / kQuadsPerRound)).plus(b, Index::of(within));
      prefetch(round);
      SmallVector<Reg> rests(vectors), quads(vectors), factors(vectors);
      for (int64_t step = 0; step < steps; ++step) {
        for (int64_t vector = 0; vector < vectors; ++vector) {
          if (step % stepsPerQuad == 0)
            quads[vector] = loadQuad(vector, round, step / stepsPerQuad, rests[vector]);
          factors[vector] = stepsPerQuad == 1 ? quads[vector] : widenPair(quads[vector], step % 2);
        }
        Variable *partial = partials.begin();
        for (int64_t row = 0; row < height; ++row) {
          Reg x = b.splat(loadRow(bytes.getWords(), row, (round * steps).plus(b, step)), lanes);
          for (Reg fields : factors) {
            b.set(*partial, addDot(b, *nest.dot, b.get(*partial), fields, x));
            ++partial;
          }
        }
      }
    });

    SmallVector<Reg> sums;
    for (int64_t row = 0; row < height; ++row) {
      Reg start = inHalves ? startOf(row) : nullptr;
      for (Variable partial : ArrayRef(partials).slice(row * vectors, vectors))
        sums.push_back(inHalves ? addHalves(b, start, b.get(partial)) : b.get(partial));
    }
    return sums;
  }

  void addSpanOfBytes() {
    SmallVector<Reg> partials = sumSpanOfBytes();
    SmallVector<Reg> scales = loadScales(), zeros = loadZeros(), offsets = loadOffsets();
    for (int64_t row = 0; row < height; ++row) {
      Reg rowScale = b.splat(loadRow(bytes.getScales(), row, currentSpan), lanes), total = nullptr;
      if (zeros[0] || offsets[0])
        total = b.CreateSIToFP(b.splat(loadRow(bytes.getSums(), row, currentSpan), lanes), floats);
      for (int64_t vector = 0; vector < vectors; ++vector) {
        Reg partial = b.CreateSIToFP(partials[row * vectors + vector], floats);
        if (zeros[0])
          partial = b.multiplyAdd(b.CreateFNeg(zeros[vector]), total, partial);
        if (scales[0])
          partial = b.CreateFMul(partial, scales[vector]);
        if (offsets[0])
          partial = b.multiplyAdd(offsets[vector], total, partial);
        addToSum(row * vectors + vector, partial, rowScale);
      }
    }
  }

  ContractionNest &nest;
  const Tile &tile;
  CodeBuilder &b;
  /// The rows are `bytes` if they are quantised.
  DequantizeOp weights, bytes;
  int64_t depthLoop;
  Index firstColumn;
  int64_t lanes, vectors, height, bits, centre, span = 0;
  llvm::Type *floats;
  int64_t roundBytes;
  std::optional<Lookahead> lookahead;
  std::optional<ReadAhead> readAhead;
  Reg spanNumber = nullptr;
  Index currentSpan;
};

} // namespace

void emitQuantizedTile(ContractionNest &nest, const Tile &tile) {
  QuantizedTileEmitter(nest, tile).run();
}

} // namespace kina::cpu
