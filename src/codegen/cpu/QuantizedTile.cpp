// The tile of a product with quantised weights. It reads their words as they are stored,
// and goes through the depth in spans that lie within one group:
//
//   each span:  partial[row] = sum of x[row, k] * (field[k] - centre)       in registers
//               sums[row] += partial[row] * scale                           in scratch memory
//
// With f32 rows, a field becomes a float in two ops, which run beside the multiply-adds. With rows
// of bytes, a dot instruction takes two or four fields, and the row's scale joins the weights'.

#include "codegen/cpu/Dots.h"
#include "codegen/cpu/Lookahead.h"
#include "codegen/cpu/QuantizedWeights.h"
#include "codegen/cpu/ReadAhead.h"

namespace kina::cpu {
namespace {

int64_t spanOf(ContractionNest &nest) {
  DequantizeOp bytes = nest.quantizedOperand(0);
  return bytes ? int64_t(bytes.getGroupSize()) : floatSpanOf(nest.quantizedOperand(1));
}

class QuantizedTileEmitter : QuantizedWeights {
public:
  QuantizedTileEmitter(ContractionNest &nest, const Tile &tile)
      : QuantizedWeights(nest, spanOf(nest)), tile(tile), bytes(nest.quantizedOperand(0)),
        height(std::ssize(tile.rows)),
        roundBytes(vectors * b.target.vectorBytes * (bytes ? bits / 4 : 1)) {
    if (isOnlyTile(nest, tile) && comesFromMemory(nest, op.getWords()))
      readAhead.emplace(nest, op.getWords());
    else
      lookahead.emplace(nest, tile, op.getWords(), roundBytes);
  }

  void run() {
    if (bytes)
      return sumSpans([&] { addSpanOfBytes(); });
    // An offset is added to each weight, which must be scaled by then.
    bool scalesEarly = bool(op.getOffsets());
    sumSpans([&] { addSpanOfFloats(scalesEarly); });
    // With huge rows, a sum that is not yet scaled can overflow where the program's would not.
    if (!scalesEarly && op.getScales())
      b.branch(hasSumThatIsNotFinite(),
               [&] { sumSpans([&] { addSpanOfFloats(/*scalesEarly=*/true); }); });
  }

private:
  void sumSpans(function_ref<void()> addSpan) {
    for (int64_t i = 0; i < height * vectors; ++i)
      storeElements(b, llvm::Constant::getNullValue(floats), nest.sums, placeOfSum(i), nest.element,
                    lanes);
    forEachSpan(b.size(0), b.divide(nest.sizes[nest.contraction.reductionLoops[0]], span), addSpan);
  }

  /// Only those give NaN when multiplied by zero.
  Reg hasSumThatIsNotFinite() {
    Reg zero = llvm::Constant::getNullValue(floats), probe = zero;
    for (int64_t i = 0; i < height * vectors; ++i)
      probe = b.multiplyAdd(loadSum(i), zero, probe);
    return b.CreateOrReduce(b.CreateFCmpUNO(probe, probe));
  }

  void prefetch(const Index &round) {
    readAhead ? readAhead->fetch(round * roundBytes, roundBytes) : lookahead->fetch();
  }

  Index placeOfSum(int64_t i) const {
    return tile.firstSum.plus(b, i / vectors * nest.blockColumns() + i % vectors * lanes)
        .consecutive(lanes);
  }

  Reg loadRow(Value tensor, int64_t row, const Index &last) {
    nest.setRow(tile.rows[row]);
    return load(0, tensor, last);
  }

  /// A plain load would let LLVM keep the sums in registers, and spill others.
  Reg loadSum(int64_t i) {
    return loadElements(b, nest.sums, placeOfSum(i), nest.element, lanes, LoadKind::InOrder);
  }

  void addToSum(int64_t i, Reg partial, Reg scale) {
    Reg sum = loadSum(i);
    sum = scale ? b.multiplyAdd(partial, scale, sum) : b.CreateFAdd(sum, partial);
    storeElements(b, sum, nest.sums, placeOfSum(i), nest.element, lanes);
  }

  void addSpanOfFloats(bool scalesEarly) {
    // Few rows get several chains of sums, so as not to wait for each multiply-add.
    int64_t count = height * vectors,
            chains = llvm::divideCeil(b.target.vectorRegisters / 4, count);
    SmallVector<Variable> partials;
    for (int64_t i = 0; i < chains * count; ++i)
      partials.push_back(b.variableHolding(llvm::Constant::getNullValue(floats)));
    forEachField(
        scalesEarly, [&](const Index &word) { prefetch(word); },
        [&](int64_t place, ArrayRef<Reg> factors) {
          Variable *partial = partials.begin() + place % chains * count;
          for (const Indices &row : tile.rows) {
            nest.setRow(row);
            Reg x = nest.factor(0, lanes);
            for (Reg factor : factors) {
              b.set(*partial, b.multiplyAdd(x, factor, b.get(*partial)));
              ++partial;
            }
          }
        });

    SmallVector<Reg> scales = scalesEarly ? SmallVector<Reg>(vectors) : loadScales();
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
      Reg word = loadWeights(op.getWords(), vector, (round * 2).plus(b, quad));
      return flips() ? b.CreateXor(word, 0x80808080) : word;
    }
    if (bits == 4) {
      rest = quad == 0 ? loadWeights(op.getWords(), vector, round) : b.CreateLShr(rest, 4);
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

  const Tile &tile;
  /// The rows, if they are quantised.
  DequantizeOp bytes;
  int64_t height, roundBytes;
  std::optional<Lookahead> lookahead;
  std::optional<ReadAhead> readAhead;
};

} // namespace

void emitQuantizedTile(ContractionNest &nest, const Tile &tile) {
  QuantizedTileEmitter(nest, tile).run();
}

} // namespace kina::cpu
