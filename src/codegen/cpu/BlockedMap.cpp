// Transposes and packing. Work goes in small two-dimensional blocks, so that both the loads and the
// stores use whole cache lines; a transposing block is turned in registers.
//
//   plan:  y[i, j] = f(x[j, i])
//   code:  for k in 0..8 { v[k] = f(x[j + k, i:i+8]) };  transpose v
//          for k in 0..8 { y[i + k, j:j+8] = v[k] }
//
// As a plain map, that would gather each vector from eight cache lines.

#include "codegen/cpu/KernelScope.h"
#include "codegen/cpu/Packing.h"

namespace kina::cpu {
namespace {

class BlockedMapEmitter {
public:
  explicit BlockedMapEmitter(KernelScope &scope)
      : scope(scope), b(scope.b), stage(scope.kernel.stages[0]),
        panels(panelsOf(stage.stores[0].value)), sizes(scope.sizes(stage.domain)),
        point(sizes.size()) {
    int64_t panelWidth = panels ? panels.getWidth() : 1;
    bool isPacking = panelWidth > 1;
    storeWidth = isPacking ? panelWidth : kTransposeTile;
    if (stage.isTransposing) {
      loadWidth = kTransposeTile;
      while (storeWidth > loadWidth || (isPacking && panelWidth % storeWidth != 0))
        --storeWidth;
    }
    // A panel is written in one stream, so its block is long in the direction that is read.
    if (!isPacking)
      std::tie(storeSpan, loadSpan) = std::pair(64, 32);
    else if (stage.isTransposing)
      std::tie(storeSpan, loadSpan) = std::pair(panelWidth, 256);
    else
      std::tie(storeSpan, loadSpan) = std::pair(16 * panelWidth, 16);
  }

  void run() {
    Scope &host = scope.host;
    SmallVector<int32_t> order = orderOfTasks();
    auto extents = llvm::map_to_vector(order, [&](int32_t dim) {
      int64_t span = dim == stage.vectorDim ? storeSpan : dim == stage.blockDim ? loadSpan : 1;
      return host.b.divideUp(host.size(stage.domain[dim]), span);
    });
    scope.forEachTask(extents, [&](ArrayRef<Reg> task) {
      for (auto [dim, index] : llvm::zip_equal(order, task))
        point[dim] = Index::of(index);
      Chunk stores{point[stage.vectorDim].value(b, 1), storeSpan / storeWidth},
          loads{point[stage.blockDim].value(b, 1), loadSpan / loadWidth};
      if (panels)
        clearLastPanel(stores.index, loads.index);
      forEachVector(b, sizes[stage.vectorDim], storeWidth, stores,
                    [&](const Index &column, int64_t columns) {
                      forEachVector(b, sizes[stage.blockDim], loadWidth, loads,
                                    [&](const Index &row, int64_t rows) {
                                      emitBlock(row, rows, column, columns);
                                    });
                    });
    });
  }

private:
  /// Short rows share their cache lines, which one thread should write all at once.
  SmallVector<int32_t> orderOfTasks() const {
    auto order = llvm::to_vector(llvm::seq<int32_t>(int32_t(sizes.size())));
    if (!panels && estimateProduct(stage.domain[stage.vectorDim]) < kTransposeTile)
      return order;
    llvm::erase_if(order,
                   [&](int32_t dim) { return dim == stage.vectorDim || dim == stage.blockDim; });
    order.append({stage.vectorDim, stage.blockDim});
    return order;
  }

  /// Padding never reaches a result, but stray subnormals there would slow the tile down.
  void clearLastPanel(Reg storeChunk, Reg loadChunk) {
    int64_t width = panels.getWidth();
    Reg size = sizes[stage.vectorDim];
    b.branch(b.CreateIsNotNull(b.CreateURem(size, b.size(width))), [&] {
      b.branch(b.CreateICmpEQ(storeChunk, b.divide(size, storeSpan)), [&] {
        Value packed = stage.stores[0].value;
        Reg zero = llvm::Constant::getNullValue(b.registerType(getElementTypeOrSelf(packed)));
        point[stage.vectorDim] = (Index::of(b.divide(size, width)) * width).consecutive(width);
        forEachVector(b, sizes[stage.blockDim], 1, {loadChunk, loadSpan},
                      [&](const Index &row, int64_t) {
                        point[stage.blockDim] = row;
                        storeTensor(scope, zero, packed, point, width);
                      });
      });
    });
  }

  /// Rows run along blockDim and columns along vectorDim.
  void emitBlock(const Index &row, int64_t rows, const Index &column, int64_t columns) {
    if (rows == 1) {
      point[stage.blockDim] = row;
      point[stage.vectorDim] = column.consecutive(columns);
      ElementEmitter elements(scope, columns, &stage);
      return elements.store(point, elements.storedValues(point));
    }
    SmallVector<SmallVector<Reg>> tiles(stage.stores.size());
    point[stage.blockDim] = row.consecutive(rows);
    for (int64_t i = 0; i < columns; ++i) {
      point[stage.vectorDim] = column.plus(b, i);
      for (auto [tile, value] :
           llvm::zip_equal(tiles, ElementEmitter(scope, rows, &stage).storedValues(point)))
        tile.push_back(b.splat(value, rows));
    }
    for (SmallVector<Reg> &tile : tiles)
      turn(tile);
    point[stage.vectorDim] = column.consecutive(columns);
    for (int64_t i = 0; i < rows; ++i) {
      point[stage.blockDim] = row.plus(b, i);
      auto values = llvm::map_to_vector(tiles, [&](ArrayRef<Reg> tile) { return tile[i]; });
      ElementEmitter(scope, columns, &stage).store(point, values);
    }
  }

  /// Makes rows of columns. The parts of a complex number move together, as they lie in memory.
  void turn(SmallVectorImpl<Reg> &tile) {
    int64_t columns = tile.size(), parts = tile[0]->getType()->isStructTy() ? 2 : 1;
    for (Reg &column : tile)
      column = b.lanes(parts == 2 ? interleave(b, column) : column, 0, parts * kTransposeTile);
    tile.resize(kTransposeTile, llvm::PoisonValue::get(tile[0]->getType()));
    transposeTile(b, tile);
    for (Reg &row : tile) {
      row = b.lanes(row, 0, parts * columns);
      row = parts == 2 ? deinterleave(b, row) : row;
    }
  }

  KernelScope &scope;
  CodeBuilder &b;
  const Stage &stage;
  PanelsAttr panels;
  SmallVector<Reg> sizes;
  Indices point;
  /// The lanes of one vector, and the elements of one task, in each direction.
  int64_t storeWidth, loadWidth = 1, storeSpan, loadSpan;
};

} // namespace

void emitBlockedMap(KernelScope &scope) { BlockedMapEmitter(scope).run(); }

} // namespace kina::cpu
