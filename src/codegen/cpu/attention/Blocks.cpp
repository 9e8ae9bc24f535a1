#include "codegen/cpu/attention/Blocks.h"

#include "codegen/cpu/Dots.h"
#include "codegen/cpu/Packing.h"

namespace kina::cpu {

/// The height of the tiles that finish a run of rows whose length is not known.
constexpr int64_t kShortTile = 4;

Reg Block::address(CodeBuilder &b, const Index &row, const Index &column) const {
  return (row * stride).plus(b, column).lane(b, 0).addressIn(b, memory, wordBytes);
}

Reg Block::load(CodeBuilder &b, llvm::Type *type, const Index &row, const Index &column) const {
  return b.CreateAlignedLoad(type, address(b, row, column), llvm::Align(wordBytes));
}

void Block::store(CodeBuilder &b, Reg value, const Index &row, const Index &column) const {
  b.CreateAlignedStore(value, address(b, row, column), llvm::Align(wordBytes));
}

Block Block::from(CodeBuilder &b, const Index &row, const Index &column) const {
  return {address(b, row, column), stride, wordBytes};
}

void Block::clear(CodeBuilder &b, Reg rows) const {
  forEachVector(b, b.multiply(rows, b.size(stride)), 4 * b.target.lanes(wordBytes), {},
                [&](const Index &first, int64_t width) {
                  Reg zero = b.getIntN(8 * wordBytes, 0);
                  store(b, b.splat(zero, width), 0, first);
                });
}

Block Scratch::take(int64_t rows, int64_t columns, int64_t wordBytes) {
  int64_t stride =
      llvm::alignTo(columns, std::max(kTransposeTile, scope.b.target.lanes(wordBytes)));
  // A column of such rows would fall into only a few sets of the cache.
  if (stride * wordBytes % 512 == 0)
    stride += kCacheLine / wordBytes;
  int64_t start = usedBytes;
  usedBytes += llvm::alignTo((rows + kShortTile - 1) * stride * wordBytes, kCacheLine);
  return {scope.b.advance(scope.scratch(usedBytes), scope.b.size(start)), stride, wordBytes};
}

namespace {

/// Reads words `along` the source's contiguous direction, at one place `across` it.
class Packer {
public:
  Packer(CodeBuilder &b, const Source &source, Pairs pairs)
      : b(b), source(source), isTurning(!source.isContiguousInRows),
        along(isTurning ? source.rows : source.columns),
        across(isTurning ? source.columns : source.rows),
        pairsAlong(pairs == (isTurning ? Pairs::OfRows : Pairs::OfColumns)),
        pairsAcross(pairs != Pairs::None && !pairsAlong),
        wordsAcross(b.divideUp(across, pairsAcross ? 2 : 1)) {}

  void copy(const Block &to, Reg paddedColumns) {
    b.repeat(wordsAcross, [&](Reg row) {
      forEachRun(4 * b.target.lanes(to.wordBytes),
                 [&](const Run &run) { to.store(b, read(row, run), Index::of(row), run.first); });
      if (!paddedColumns)
        return;
      Reg last = read(row, {Index::of(along).plus(b, -1), 1});
      b.repeat(b.CreateSub(paddedColumns, along), [&](Reg extra) {
        to.store(b, last, Index::of(row), Index::of(b.add(along, extra)));
      });
    });
  }

  void turn(const Block &to, Reg paddedColumns) {
    b.repeat(b.divideUp(paddedColumns ? paddedColumns : wordsAcross, kTransposeTile),
             [&](Reg group) {
               Index first = Index::of(group) * kTransposeTile;
               SmallVector<Reg> places;
               for (int64_t i = 0; i < kTransposeTile; ++i)
                 places.push_back(
                     b.minimum(first.plus(b, i).value(b, 1), b.add(wordsAcross, b.size(-1))));
               forEachRun(kTransposeTile, [&](const Run &run) {
                 auto square = llvm::map_to_vector(places, [&](Reg place) {
                   return b.lanes(read(place, run), 0, kTransposeTile);
                 });
                 transposeTile(b, square);
                 for (int64_t i = 0; i < run.lanes; ++i)
                   to.store(b, square[i], run.first.plus(b, i), first);
               });
             });
  }

private:
  struct Run {
    Index first;
    int64_t lanes;
    bool isHalfPair = false;
  };

  void forEachRun(int64_t lanes, function_ref<void(const Run &)> body) {
    Reg whole = b.divide(along, pairsAlong ? 2 : 1);
    forEachVector(b, whole, lanes, {},
                  [&](const Index &first, int64_t width) { body({first, width}); });
    if (pairsAlong)
      b.branch(b.CreateTrunc(along, b.getInt1Ty()), [&] { body({Index::of(whole), 1, true}); });
  }

  Reg elements(const Index &place, const Index &first, int64_t lanes) {
    Index run = first.consecutive(lanes);
    return b.splat(isTurning ? source.read(run, place, lanes) : source.read(place, run, lanes),
                   lanes);
  }

  Reg read(Reg place, const Run &run) {
    llvm::Type *words = b.getInt32Ty();
    if (run.lanes > 1)
      words = llvm::FixedVectorType::get(words, run.lanes);
    if (pairsAlong)
      return run.isHalfPair
                 ? b.CreateZExt(elements(Index::of(place), run.first * 2, 1), words)
                 : b.CreateBitCast(elements(Index::of(place), run.first * 2, 2 * run.lanes), words);
    if (!pairsAcross)
      return elements(Index::of(place), run.first, run.lanes);
    Index first = Index::of(place) * 2;
    Reg hasSecond = b.CreateICmpSLT(first.plus(b, 1).value(b, 1), across);
    Reg low = b.CreateZExt(elements(first, run.first, run.lanes), words);
    Index second = first.plus(b, Index::of(b.CreateZExt(hasSecond, b.getInt64Ty())));
    Reg high = b.CreateShl(b.CreateZExt(elements(second, run.first, run.lanes), words), 16);
    Reg kept = b.splat(b.CreateSExt(hasSecond, b.getInt32Ty()), run.lanes);
    return b.CreateOr(low, b.CreateAnd(high, kept));
  }

  CodeBuilder &b;
  const Source &source;
  bool isTurning;
  Reg along, across;
  bool pairsAlong, pairsAcross;
  Reg wordsAcross;
};

} // namespace

void pack(CodeBuilder &b, const Block &to, const Source &source, Pairs pairs, Reg paddedColumns) {
  Packer packer(b, source, pairs);
  source.isContiguousInRows ? packer.copy(to, paddedColumns) : packer.turn(to, paddedColumns);
}

static void multiplyTile(CodeBuilder &b, const BlockProduct &product, const Index &firstRow,
                         int64_t rows, int64_t vectors, FinishFn finish) {
  int64_t lanes = b.target.lanes(product.right.wordBytes);
  llvm::Type *word = product.dot ? b.getInt32Ty() : product.type;
  llvm::Type *sumType = llvm::FixedVectorType::get(product.type, lanes);
  SmallVector<Variable> sums;
  for (int64_t i = 0; i < rows * vectors; ++i)
    sums.push_back(b.variableHolding(llvm::Constant::getNullValue(sumType)));
  Block left =
      product.isLeftTransposed ? product.left.from(b, 0, firstRow) : product.left.from(b, firstRow);
  // LLVM would otherwise put all loads first, and spill the sums.
  auto inOrder = [](Reg load) {
    cast<llvm::LoadInst>(load)->setVolatile(true);
    return load;
  };
  b.repeat(product.steps, [&](Reg counter) {
    Index step = Index::of(counter);
    SmallVector<Reg> right;
    for (int64_t vector = 0; vector < vectors; ++vector)
      right.push_back(inOrder(
          product.right.load(b, llvm::FixedVectorType::get(word, lanes), step, vector * lanes)));
    for (int64_t row = 0; row < rows; ++row) {
      Reg factor = b.splat(inOrder(product.isLeftTransposed ? left.load(b, word, step, row)
                                                            : left.load(b, word, row, step)),
                           lanes);
      for (int64_t vector = 0; vector < vectors; ++vector) {
        Variable sum = sums[row * vectors + vector];
        b.set(sum, product.dot ? addDot(b, *product.dot, b.get(sum), right[vector], factor)
                               : b.multiplyAdd(factor, right[vector], b.get(sum)));
      }
    }
  });
  for (int64_t row = 0; row < rows; ++row) {
    Index place = firstRow.plus(b, row);
    bool isTested = product.isExact && row > 0 && row > rows - kShortTile;
    b.branch(isTested ? b.CreateICmpSLT(place.value(b, 1), product.rows) : b.getTrue(), [&] {
      for (int64_t vector = 0; vector < vectors; ++vector)
        finish(place, vector, b.get(sums[row * vectors + vector]));
    });
  }
}

void multiply(CodeBuilder &b, const BlockProduct &product, int64_t vectors, FinishFn finish) {
  constexpr int64_t kTallest = 12;
  int64_t height = std::min(kTallest, (b.target.vectorRegisters - vectors - 2) / vectors);
  std::optional<int64_t> known = knownValue(product.rows);
  if (known == 0)
    return;
  // Tiles of nearly one height, so that the last still has enough sums to hide their latency.
  if (known)
    height = llvm::divideCeil(*known, llvm::divideCeil(*known, height));
  int64_t rest = known ? *known % height : std::min(kShortTile, height / 2);
  // Short tiles that would add up to a tall one are left to one.
  Reg tall = b.divide(b.add(product.rows, b.size(known ? 0 : rest - 1)), height);
  b.repeat(tall, [&](Reg tile) {
    if (product.meanwhile)
      product.meanwhile();
    multiplyTile(b, product, Index::of(tile) * height, height, vectors, finish);
  });
  if (rest == 0)
    return;
  Index done = Index::of(tall) * height;
  b.repeat(b.divideUp(b.CreateSub(product.rows, done.value(b, 1)), rest), [&](Reg tile) {
    multiplyTile(b, product, done.plus(b, Index::of(tile) * rest), rest, vectors, finish);
  });
}

void repeatWhile(CodeBuilder &b, function_ref<Reg()> body) {
  llvm::BasicBlock *head = b.newBlock();
  b.CreateBr(head);
  b.SetInsertPoint(head);
  Reg goesOn = body();
  llvm::BasicBlock *after = b.newBlock();
  b.CreateCondBr(goesOn, head, after);
  b.SetInsertPoint(after);
}

Reg padLanes(CodeBuilder &b, Reg value, int64_t lanes) {
  int64_t width = widthOf(value);
  if (width == lanes)
    return value;
  if (width == 1)
    return b.CreateInsertElement(b.splat(llvm::Constant::getNullValue(value->getType()), lanes),
                                 value, uint64_t(0));
  SmallVector<int> mask;
  for (int64_t lane = 0; lane < lanes; ++lane)
    mask.push_back(int(std::min(lane, width)));
  return b.CreateShuffleVector(value, llvm::Constant::getNullValue(value->getType()), mask);
}

Reg larger(CodeBuilder &b, Reg left, Reg right) {
  return b.CreateSelect(left->getType()->isFPOrFPVectorTy() ? b.CreateFCmpOGT(left, right)
                                                            : b.CreateICmpSGT(left, right),
                        left, right);
}

} // namespace kina::cpu
