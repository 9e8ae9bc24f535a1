// A task copies as many lines as a vector has lanes into its cache, side by side. Each of
// Stockham's stages is then a map with no shuffles between lines, and one more copy takes the
// result out. The maps before the transform fuse into the first copy.
//
// A line that is too long for that, or has too few others beside it, is folded into a matrix, whose
// columns and then rows are the lines. A real line of 2m points is transformed as m complex ones.
#include "optimize/expand/TiledFft.h"

#include "core/Free.h"
#include "core/Independent.h"
#include "core/Lowered.h"

#include <numbers>

namespace kina::expand {

/// A larger table of roots is computed by the program rather than stored in it.
constexpr int64_t kLargestLiteralTable = 1 << 15;
/// The second step's factors come from two tables, for the high and the low part of a row's number.
constexpr int64_t kLowRows = 32;

std::optional<SmallVector<int64_t>> findPrimeRadices(int64_t length) {
  SmallVector<int64_t> primes;
  for (int64_t prime = 2; prime <= kLargestPrimeRadix; ++prime)
    for (; length % prime == 0; length /= prime)
      primes.push_back(prime);
  return length == 1 ? std::optional(primes) : std::nullopt;
}

/// Deals the primes of `length` into `count` products that are as even as can be.
static SmallVector<int64_t> dealPrimes(int64_t length, size_t count) {
  SmallVector<int64_t> products(count, 1), primes = *findPrimeRadices(length);
  for (int64_t prime : llvm::reverse(primes))
    *llvm::min_element(products) *= prime;
  llvm::sort(products, std::greater());
  return products;
}

/// As few stages as keep each butterfly within `largest` points, unless a prime is larger.
static SmallVector<int64_t> chooseRadices(int64_t length, int64_t largest) {
  auto fits = [&](int64_t radix) {
    return radix <= largest || findPrimeRadices(radix)->size() == 1;
  };
  for (size_t count = length > 1;; ++count)
    if (SmallVector<int64_t> radices = dealPrimes(length, count); llvm::all_of(radices, fits))
      return radices;
}

Value rootOfUnity(LoopBuilder &b, ComplexType type, Value power, Value order, int sign) {
  auto toDouble = [&](Value index) { return Number(b, convert(b, index, b.getF64Type())); };
  Number angle = toDouble(power) / toDouble(order) * (sign * 2 * std::numbers::pi);
  return makeComplex(angle.apply<math::CosOp>().to(type.getElementType()),
                     angle.apply<math::SinOp>().to(type.getElementType()));
}

TiledFft::TiledFft(LoopBuilder &b, const CpuTarget &cpu, ComplexType type, int sign)
    : b(b), cpu(cpu), type(type), sign(sign),
      lanes(std::max(cpu.lanes(elementBytes(type.getElementType())),
                     kCacheLine / elementBytes(type))) {}

Complex TiledFft::at(Value tensor, ValueRange indices) {
  return Complex::of(b, tensor::ExtractOp::create(b, tensor, indices));
}

/// Element [i][j] is the root to the power `(firstRow + i * rowStep) * j`.
Value TiledFft::powers(int64_t rows, int64_t columns, int64_t order, int64_t rowStep,
                       int64_t firstRow) {
  if (rows * columns > kLargestLiteralTable)
    return b.generate(b.sizes({rows, columns}), [&](ValueRange index) {
      Value row = b.plus(b.times(index[0], b.getIndexAttr(rowStep)), b.getIndexAttr(firstRow));
      return rootOfUnity(b, type, b.times(row, index[1]), b.index(order), sign);
    });
  SmallVector<std::complex<double>> roots;
  for (int64_t i = 0; i < rows; ++i)
    for (int64_t j = 0; j < columns; ++j)
      roots.push_back(unitRoot(sign * (firstRow + i * rowStep) * j, order));
  auto table = RankedTensorType::get({rows, columns}, type);
  SmallVector<std::complex<float>> narrow(roots.begin(), roots.end());
  return arith::ConstantOp::create(b, type.getElementType().isF64()
                                          ? DenseElementsAttr::get(table, ArrayRef(roots))
                                          : DenseElementsAttr::get(table, ArrayRef(narrow)));
}

/// Joins `radix * partCount` transforms of `partLength` into `partCount` longer ones. Part q is the
/// transform of every `partCount`-th sample from q, so with w the root of the new length:
///
///   new[q][r][k] = sum over t of w^(t * r * partLength) * (w^(t * k) * old[t][q][k])
///
/// Between stages, a full tile has a vector of real parts and then one of imaginary parts, which
/// saves each stage its shuffles.
Value TiledFft::stage(Value tile, int64_t radix, int64_t partLength) {
  ArrayRef<int64_t> shape = tensorTypeOf(tile).getShape();
  int64_t length = shape[1], partCount = length / radix / partLength, width = shape.back();
  bool isSplit = shape.size() == 4, splits = width == lanes && partCount > 1;
  // Sizes that end in the lanes, with or without the two parts before those.
  auto withLanes = [&](SmallVector<int64_t> sizes, bool hasParts) {
    sizes.append(hasParts, 2);
    sizes.push_back(width);
    return b.sizes(sizes);
  };
  SmallVector<AffineMap> maps;
  for (int64_t t = 0; t < radix; ++t) {
    AffineMap map = b.getMultiDimIdentityMap(3).insertResult(b.getAffineConstantExpr(t), 0);
    for (int64_t part = 0; part <= isSplit; ++part)
      maps.push_back(isSplit ? map.insertResult(b.getAffineConstantExpr(part), 3) : map);
  }
  Values inputs(maps.size(), b.reshape(tile, withLanes({radix, partCount, partLength}, isSplit)));
  Value roots = partLength > 1 ? powers(partLength, radix, radix * partLength, 1) : Value();

  Values parts = b.map(b.sizes({partCount, partLength, width}), inputs, maps, [&](ValueRange x) {
    auto point = [&](int64_t t) {
      Complex z = isSplit ? Complex{{b, x[2 * t]}, {b, x[2 * t + 1]}} : Complex::of(b, x[t]);
      return roots && t > 0 ? z * at(roots, {linalg::IndexOp::create(b, 1), b.index(t)}) : z;
    };
    Values results;
    for (const Complex &z : butterfly(radix, point, sign))
      results.append(splits ? Values{z.re, z.im} : Values{z.value()});
    return results;
  });
  Value joined =
      b.empty(withLanes({partCount, radix, partLength}, splits), getElementTypeOrSelf(parts[0]));
  for (auto [r, part] : llvm::enumerate(parts)) {
    Place place = splits ? Place{nullptr, b.index(r / 2), nullptr, b.index(r % 2), nullptr}
                         : Place{nullptr, b.index(r), nullptr, nullptr};
    joined = b.write(part, joined, place)[0];
  }
  return b.reshape(joined, withLanes({shape[0], length}, splits));
}

Value TiledFft::transformTile(Value tile) {
  int64_t partLength = 1;
  // A butterfly keeps two vectors for each point. Spilling a few costs less than another stage.
  int64_t largest = cpu.vectorRegisters > 16 ? 16 : 10;
  for (int64_t radix : chooseRadices(tensorTypeOf(tile).getDimSize(1), largest)) {
    tile = stage(tile, radix, partLength);
    partLength *= radix;
  }
  return tile;
}

/// Where lines are the last dimension, a tile takes neighbours along the first.
Value TiledFft::forEachTile(Value signal, int64_t resultLength, Type resultElement, TileFn body) {
  bool isTurned = tensorTypeOf(signal).getDimSize(2) == 1;
  auto turn = [&](Value each) { return isTurned ? b.transpose(each, {2, 1, 0}) : each; };
  size_t laneDim = isTurned ? 0 : 2, otherDim = 2 - laneDim;
  SmallVector<int64_t> shape(tensorTypeOf(signal).getShape()), tileShape = shape;
  int64_t lines = shape[laneDim], width = std::min(lanes, lines);
  tileShape[laneDim] = width;
  tileShape[otherDim] = 1;
  shape[1] = resultLength;
  // The first stage can read whole cache lines where they lie, unless maps would be repeated.
  Operation *maker = signal.getDefiningOp();
  while (isa_and_nonnull<tensor::ReshapeOp, tensor::ExpandShapeOp, tensor::CollapseShapeOp>(maker))
    maker = maker->getOperand(0).getDefiningOp();
  bool isReadInPlace = !isTurned && lines % lanes == 0 && (!maker || isIndependent(maker));
  Sizes tasks = b.sizes({shape[otherDim], llvm::divideCeilSigned(lines, width)});
  return b.independentNest(
      tasks, b.empty(b.sizes(shape), resultElement), [&](const Place &task, ValueRange result) {
        // The last tile overlaps the one before, so that all have one size.
        Value first = b.smaller(b.times(task[1], b.getIndexAttr(width)), b.index(lines - width));
        Sizes offsets(3, b.getIndexAttr(0));
        offsets[laneDim] = getAsOpFoldResult(first);
        offsets[otherDim] = getAsOpFoldResult(task[0]);
        Value tile = turn(b.ownPart(signal, offsets, b.sizes(tileShape)));
        tile = isReadInPlace ? tile : b.store(tile);
        return Values{b.insertSlice(turn(body(tile, first)), result[0], offsets)};
      })[0];
}

bool TiledFft::fitsTiles(Value signal, int64_t length) const {
  // Below this, folding a line gives no more lanes than it costs.
  constexpr int64_t kShortestFolded = 32;
  ArrayRef<int64_t> shape = tensorTypeOf(signal).getShape();
  int64_t lines = shape[2] == 1 ? shape[0] : shape[2];
  // Each stage reads one copy of the tile and writes another.
  bool fitsCache = 2 * length * lanes * elementBytes(type) <= cpu.l2Bytes / 2;
  return length < kShortestFolded || (fitsCache && lines >= lanes);
}

Value TiledFft::scaled(Value signal, double scale) {
  if (scale == 1)
    return signal;
  return b.elementwise(signal, [&](ValueRange x) {
    Complex z = Complex::of(b, x[0]);
    return z.scaled(z.re.constant(scale)).value();
  });
}

/// With j = j1 * columns + j2 and k = k2 * rows + k1, w^(j * k) is the product of a root of order
/// `rows` to the j1 * k1, of w^(k1 * j2), and of a root of order `columns` to the j2 * k2.
Value TiledFft::transformInTwoSteps(Value signal, double scale) {
  ArrayRef<int64_t> shape = tensorTypeOf(signal).getShape();
  int64_t outer = shape[0], length = shape[1], inner = shape[2];
  SmallVector<int64_t> sides = dealPrimes(length, 2);
  int64_t rows = sides[0], columns = sides[1];
  bool hasOneTable = length <= kLargestLiteralTable / 2;
  Value low = powers(hasOneTable ? rows : kLowRows, columns, length, 1);
  Value high = hasOneTable
                   ? Value()
                   : powers(llvm::divideCeilSigned(rows, kLowRows), columns, length, kLowRows);
  auto twiddle = [&](Value spectra, Value first) {
    return b.elementwise(spectra, [&](ValueRange x) {
      Value k = linalg::IndexOp::create(b, 1), lowRows = b.index(kLowRows);
      Value line = b.plus(first, linalg::IndexOp::create(b, 2).getResult());
      Value j = b.make<arith::DivUIOp>(line, b.index(inner));
      Complex z = Complex::of(b, x[0]);
      if (!high)
        return (z * at(low, {k, j})).value();
      return (z * at(low, {b.make<arith::RemUIOp>(k, lowRows), j}) *
              at(high, {b.make<arith::DivUIOp>(k, lowRows), j}))
          .value();
    });
  };
  Value matrix = b.reshape(signal, b.sizes({outer, rows, columns * inner}));
  matrix = fitsTiles(matrix, rows) || columns * inner < lanes
               ? forEachTile(
                     matrix, rows, type,
                     [&](Value tile, Value first) { return twiddle(transformTile(tile), first); })
               : twiddle(transform(matrix, 1), b.index(0));
  matrix = b.transpose(b.reshape(matrix, b.sizes({outer, rows, columns, inner})), {0, 2, 1, 3});
  matrix = transform(b.reshape(matrix, b.sizes({outer, columns, rows * inner})), scale);
  return b.reshape(matrix, b.sizes(shape));
}

Value TiledFft::transform(Value signal, double scale) {
  int64_t length = tensorTypeOf(signal).getDimSize(1);
  if (!fitsTiles(signal, length))
    return transformInTwoSteps(signal, scale);
  return forEachTile(signal, length, type,
                     [&](Value tile, Value) { return scaled(transformTile(tile), scale); });
}

/// With z[j] = x[2j] + i x[2j + 1], the spectra of the even and the odd samples are E = (Z[k] +
/// conj Z[m - k]) / 2 and O = (Z[k] - conj Z[m - k]) / 2i, and X[k] = E + w^k O.
Value TiledFft::transformReal(Value signal) {
  int64_t half = tensorTypeOf(signal).getDimSize(1) / 2;
  Value roots = powers(1, half + 1, 2 * half, 0, /*firstRow=*/1);
  auto around = [&](Value reals, function_ref<Value(Value)> transformPairs) {
    Sizes sizes = b.sizes(reals);
    sizes[1] = b.getIndexAttr(half);
    Value pairs = b.reshape(reals, {sizes[0], sizes[1], b.getIndexAttr(2), sizes[2]});
    auto part = [&](int64_t which) {
      return b.getMultiDimIdentityMap(3).insertResult(b.getAffineConstantExpr(which), 2);
    };
    Value packed = b.map(sizes, {pairs, pairs}, {part(0), part(1)}, [&](ValueRange x) {
      return Values{makeComplex({b, x[0]}, {b, x[1]})};
    })[0];
    packed.getDefiningOp()->setAttr(kFreeAttr, b.getBoolAttr(true));
    Value spectrum = transformPairs(packed);
    sizes[1] = b.getIndexAttr(half + 1);
    return b.generate(sizes, [&](ValueRange index) {
      auto wrapped = [&](Value k) {
        return at(spectrum,
                  {index[0], b.choose(b.isBelow(k, b.index(half)), k, b.index(0)), index[2]});
      };
      Complex z = wrapped(index[1]), other = wrapped(b.minus(b.index(half), index[1]));
      other.im = -other.im;
      Complex sum = z + other + (z - other).overI() * at(roots, {b.index(0), index[1]});
      return sum.scaled(z.re.constant(0.5)).value();
    });
  };
  if (!fitsTiles(signal, half))
    return around(signal, [&](Value pairs) { return transform(pairs, 1); });
  return forEachTile(signal, half + 1, type, [&](Value tile, Value) {
    return around(tile, [&](Value pairs) { return transformTile(pairs); });
  });
}

/// The steps of `transformReal`, undone in the opposite order.
Value TiledFft::transformToReal(Value spectrum, double scale) {
  int64_t half = tensorTypeOf(spectrum).getDimSize(1) - 1;
  Value roots = powers(1, half, 2 * half, 0, /*firstRow=*/1);
  auto around = [&](Value given, function_ref<Value(Value)> transformPairs) {
    Sizes sizes = b.sizes(given);
    sizes[1] = b.getIndexAttr(half);
    Value pairs = transformPairs(b.generate(sizes, [&](ValueRange index) {
      Complex z = at(given, index);
      Complex other = at(given, {index[0], b.minus(b.index(half), index[1]), index[2]});
      // The two ends mirror themselves, so their imaginary parts reach no real result.
      Value isEnd = b.isSame(index[1], b.index(0));
      z.im = where(isEnd, 0, z.im);
      other.im = where(isEnd, 0, -other.im);
      Complex sum = z + other + (z - other).timesI() * at(roots, {b.index(0), index[1]});
      return sum.scaled(z.re.constant(scale)).value();
    }));
    Value reals = b.empty({sizes[0], sizes[1], b.getIndexAttr(2), sizes[2]}, type.getElementType());
    Values parts =
        b.apply(pairs, [&](ValueRange x) { return Values{real({b, x[0]}), imaginary({b, x[0]})}; });
    for (auto [which, part] : llvm::enumerate(parts))
      reals = b.write(part, reals, {nullptr, nullptr, b.index(which), nullptr})[0];
    sizes[1] = b.getIndexAttr(2 * half);
    return b.reshape(reals, sizes);
  };
  if (!fitsTiles(spectrum, half))
    return around(spectrum, [&](Value pairs) { return transform(pairs, 1); });
  return forEachTile(spectrum, 2 * half, type.getElementType(), [&](Value tile, Value) {
    return around(tile, [&](Value pairs) { return transformTile(pairs); });
  });
}

} // namespace kina::expand
