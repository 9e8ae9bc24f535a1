// The walk over a head's scores, which the forward and the gradient's kernel share.
//
// A *tile* is a few vectors of queries, a *run* some tiles whose operands stay in the second-level
// cache, and a *block* some keys that each tile of a run meets in turn. Scores have a row for each
// key and a lane for each query. So a softmax needs no sums across lanes, and keys and values,
// whose elements are only broadcast, need no transposing.
#pragma once

#include "codegen/cpu/attention/AttentionNest.h"

namespace kina::cpu {

/// A multiple of every height of a product's tile.
constexpr int64_t kBlockKeys = 96;

struct QueryTile {
  /// Among the tiles of its run.
  Index number;
  Index firstQuery;
  Reg queries, vectors;
};

/// The keys of one block that some query of a tile sees.
struct Span {
  Index firstKey;
  /// Of the first key, in the block. It is even.
  Reg offset;
  Reg keys;
};

/// An inner product's operands, and its results for one span.
struct PackedProduct {
  InnerProduct product;
  int64_t steps;
  Block queries, keys, results;
};

class QueryTiles {
public:
  /// The tiles cover the first `queryCount` queries. `maps` are all that `inputAt` will serve.
  /// `rowsPerTile` estimates the rows of a tile's blocks.
  QueryTiles(AttentionNest &nest, Scratch &scratch, Reg queryCount,
             ArrayRef<linalg::GenericOp> maps, int64_t rowsPerTile);

  PackedProduct prepare(const InnerProduct &product);
  /// A block with `rows` rows for each tile of a run, and a column for each of its queries.
  Block takeForRun(int64_t rows) { return scratch.take(longestRun * rows, width, nest.realBytes); }

  /// Whether hidden keys may be skipped in this head, which needs the `operands` to be finite: even
  /// a weight of zero passes on their NaNs.
  Reg maySkip(Reg head, ArrayRef<Operand> operands);

  /// A short head would wait for memory for as long as it computes. So its products fetch the next
  /// head's `operands`, and the places of the results of the `stages`.
  void prefetchAfter(Reg head, ArrayRef<Operand> operands, ArrayRef<const Stage *> stages);

  /// Takes one of so many runs of nearly equal length, and gives the number of its tiles.
  Reg setRun(Reg run, Reg runs);
  void forEachTile(function_ref<void(const QueryTile &)> body);
  /// `body` gets the vector's first lane in the tile, and its queries. Spare lanes repeat the last.
  void forEachVectorOf(const QueryTile &tile,
                       function_ref<void(const Index &, const Index &)> body);

  struct Walk {
    Reg firstKey, endKey;
    Reg skips;
    /// A score below this has no weight.
    function_ref<Reg(const Index &queries, int64_t width)> limit;
    function_ref<void(const Index &firstKey, Reg keys)> packBlock;
    function_ref<void(const QueryTile &, const Span &)> visit;
  };
  /// Visits the run's spans, block by block. Gives the most that a skipped score can be.
  Reg walk(const Walk &walk);

  void packQueries(const PackedProduct &packed, const QueryTile &tile);
  void packKeys(const PackedProduct &packed, const Index &firstKey, Reg keys);
  void computeProducts(const PackedProduct &packed, const QueryTile &tile, const Span &span);
  /// Adds `operand' * weights` to the tile's `sums`, which are first scaled by their lanes of
  /// `factors`, if given. The operand has a row, and the weights a row, for each step.
  void accumulate(const OuterProduct &product, const Block &operand, const Block &weights,
                  const Block &sums, const QueryTile &tile, const Span &span,
                  const Block *factors = nullptr);
  /// Turns a tile's sums, and gives `body` each query's number in the tile and its row.
  void forEachRow(const Block &sums, int64_t features, const QueryTile &tile,
                  function_ref<void(const Index &, const Block &)> body);

  /// The value of a map's input that has a query and a key, in the current block; else null.
  Reg inputAt(Value tensor, const Index &keyInBlock, const Index &lane, int64_t count);

  int64_t width, longestRun;

private:
  /// A mask or bias from memory, turned so that its queries lie along lanes.
  struct Turned {
    Operand operand;
    Block block;
  };

  Index queriesAt(const Index &first, int64_t count);
  Reg largestIn(const Operand &operand);
  Reg ceilingBeyondBand();
  std::pair<Reg, Reg> keysInBand(Reg usesBand, const Index &firstQuery, Reg queries);
  void turnInputs(const QueryTile &tile, const Index &firstKey, Reg keys);
  void trim(const Walk &walk, const QueryTile &tile, const Index &blockStart, Variable from,
            Variable to, Variable highest);
  void prefetchRows();
  void multiplyTile(BlockProduct product, const QueryTile &tile,
                    function_ref<void(const Index &, const Index &, Reg)> finish);

  AttentionNest &nest;
  CodeBuilder &b;
  Scratch &scratch;
  Reg queryCount;
  SmallVector<Turned> turned;
  /// Whether anything but the band may hide a key, and whether all beyond the band is alike.
  bool testsKeys, hasUniformBand;
  /// What `maySkip` last found. A thread mostly takes the runs of a head one after another.
  Variable knownHead, isFinite, productBound;
  struct {
    Indices head;
    SmallVector<Operand> operands;
    SmallVector<const Stage *> stages;
    Variable row = nullptr;
    Reg rows = nullptr;
  } ahead;
  Reg firstTile = nullptr, tileCount = nullptr;
};

} // namespace kina::cpu
