// A large tensor that several sums read, of which one runs across its rows, fits no one loop nest:
// it would be stored, and read back from memory. The gradient of a sum over all pairs is like that.
// This makes a few of its rows at a time, in the cache. Sums across the rows run in parts.
//
//   before:  t[i, j] = f(x[i], x[j]);  r[i] += t[i, j];  c[j] += t[i, j]
//   after:   for each part p, independently:
//              for each of its tiles:  t = f(x[tile], x);  r[tile] += t;  parts[p] += t
//            c += parts[p]

#include "optimize/batch/Tiles.h"

#include "core/Free.h"
#include "core/Independent.h"
#include "optimize/Rewriting.h"
#include "optimize/simplify/PartialResults.h"
#include "support/Explain.h"

#include "llvm/ADT/EquivalenceClasses.h"

namespace kina {
namespace {

using expand::LoopBuilder;
using expand::Values;

/// A part's results take at most a sixteenth of what is not stored.
constexpr int64_t kFewestRowsInPart = 16, kMostParts = 64;
/// With fewer, a tile's sums across its rows would mostly load and store their totals.
constexpr int64_t kFewestRowsInTile = 4;

/// The caches hold fewer elements anyway.
int64_t fewestPoints(const CpuTarget &target) { return target.l2Bytes / 4; }

bool isLarge(Value value, const CpuTarget &target) {
  return tensorTypeOf(value).getNumElements() >= fewestPoints(target);
}

/// The generics behind some large tensors, up to the reductions that are their only readers.
class Web {
public:
  Web(SmallVector<linalg::GenericOp> ops, const CpuTarget &target)
      : ops(std::move(ops)), members(llvm::from_range, this->ops), target(target) {}

  void tileIfItPays() {
    Value stored = largestStored();
    auto readers = stored ? findEarlyReaders() : std::nullopt;
    if (!readers || !followRows(stored) || llvm::none_of(ops, [&](auto op) { return crosses(op); }))
      return;
    count = tensorTypeOf(stored).getDimSize(0);
    int64_t rowBytes = staticBytes(tensorTypeOf(stored)) / count;
    width = std::max(kFewestRowsInTile,
                     int64_t(llvm::bit_floor(uint64_t(target.l2Bytes / 4 / rowBytes))));
    if (count < 4 * std::max(kFewestRowsInPart, width))
      return;
    explain(stored.getLoc(), Outcome::Fused,
            "this is made and summed " + Twine(width) + " of its " + Twine(count) +
                " rows at a time");
    for (Operation *reader : llvm::reverse(*readers))
      reader->moveAfter(ops.back());
    LoopBuilder b(ops.back());
    b.setLoc(stored.getLoc());
    rewrite(b);
  }

private:
  bool isInside(Value value) const {
    return members.contains(value.getDefiningOp<linalg::GenericOp>());
  }
  bool isExit(linalg::GenericOp op) const { return !isLarge(op.getResult(0), target); }
  bool crosses(linalg::GenericOp op) const {
    return !llvm::is_contained(resultLoops(op), rowLoops.lookup(op));
  }
  std::optional<unsigned> rowDimOf(OpOperand &use) const {
    auto op = cast<linalg::GenericOp>(use.getOwner());
    return op.getMatchingIndexingMap(&use).getResultPosition(
        getAffineDimExpr(rowLoops.lookup(op), op.getContext()));
  }

  /// Of the values that the planner could not compute inside one reduction. Null if there is none.
  Value largestStored() const {
    DenseMap<Operation *, llvm::SmallDenseSet<Operation *>> readers;
    Value largest;
    for (linalg::GenericOp op : llvm::reverse(ops)) {
      llvm::SmallDenseSet<Operation *> own;
      for (Operation *user : op->getUsers())
        own.insert_range(readers.lookup(user));
      bool isStored = isReduction(op) || (own.size() > 1 && !isFree(op));
      Value result = op.getResult(0);
      if (isStored && !isExit(op) &&
          (!largest || staticBytes(tensorTypeOf(result)) > staticBytes(tensorTypeOf(largest))))
        largest = result;
      readers[op] = isStored ? llvm::SmallDenseSet<Operation *>{op} : own;
    }
    return largest;
  }

  /// Finds each op's loop over the rows of `start`. False unless all agree on one.
  bool followRows(Value start) {
    SmallVector<linalg::GenericOp> pending;
    auto note = [&](linalg::GenericOp op, AffineMap map, unsigned dim) {
      auto [entry, isNew] = rowLoops.try_emplace(op, map.getDimPosition(dim));
      if (isNew)
        pending.push_back(op);
      return entry->second == map.getDimPosition(dim);
    };
    auto noteMaker = [&](Value value, unsigned dim) {
      auto maker = value.getDefiningOp<linalg::GenericOp>();
      return note(maker, maker.getIndexingMapsArray().back(), dim);
    };
    noteMaker(start, 0);
    while (!pending.empty()) {
      linalg::GenericOp op = pending.pop_back_val();
      for (OpOperand &use : op->getOpOperands())
        if (isInside(use.get()) && (!rowDimOf(use) || !noteMaker(use.get(), *rowDimOf(use))))
          return false;
      if (crosses(op) && (!isExit(op) || !identityOf(op)))
        return false;
      if (isExit(op))
        continue;
      for (OpOperand &use : op->getUses()) {
        auto user = cast<linalg::GenericOp>(use.getOwner());
        if (!note(user, user.getMatchingIndexingMap(&use), *rowDimOf(op.getDpsInitsMutable()[0])))
          return false;
      }
    }
    return true;
  }

  /// The ops that read its results before its last op, and so must wait for the loop. Nothing if
  /// one of them cannot.
  std::optional<SmallVector<Operation *>> findEarlyReaders() const {
    Operation *last = ops.back();
    llvm::SetVector<Operation *> found;
    for (linalg::GenericOp op : ops)
      if (isExit(op))
        found.insert(op);
    size_t exitCount = found.size();
    for (size_t next = 0; next < found.size(); ++next) {
      for (Operation *user : found[next]->getUsers()) {
        Operation *reader = last->getBlock()->findAncestorOpInBlock(*user);
        if (last->isBeforeInBlock(reader))
          continue;
        if (members.contains(dyn_cast<linalg::GenericOp>(reader)) || !isMemoryEffectFree(reader))
          return std::nullopt;
        found.insert(reader);
      }
    }
    SmallVector<Operation *> readers(found.getArrayRef().drop_front(exitCount));
    llvm::sort(readers,
               [](Operation *one, Operation *other) { return one->isBeforeInBlock(other); });
    return readers;
  }

  /// Runs the web for `rows` rows from `first`. `results` has the exits' results so far.
  Values emitTile(LoopBuilder &b, Value first, int64_t rows, Values results) {
    DenseMap<std::pair<Value, unsigned>, Value> tiles;
    Value *result = results.begin();
    for (linalg::GenericOp op : ops) {
      Values operands(op->getOperands());
      for (auto [operand, use] : llvm::zip_equal(operands, op->getOpOperands())) {
        std::optional<unsigned> dim = rowDimOf(use);
        if (dim && !tiles.contains({operand, *dim}))
          tiles[{operand, *dim}] = tileOf(b, operand, *dim, first, rows);
        operand = dim ? tiles.at({operand, *dim}) : operand;
      }
      if (crosses(op))
        operands.back() = *result;
      auto copy = cast<linalg::GenericOp>(b.clone(*op));
      copy->setOperands(operands);
      Value made = copy.getResult(0);
      made.setType(operands.back().getType());
      for (auto index : llvm::to_vector(copy.getOps<linalg::IndexOp>())) {
        if (int64_t(index.getDim()) != rowLoops.lookup(op))
          continue;
        Builder inner(index->getNextNode());
        Value moved = arith::AddIOp::create(inner, index, first);
        index.getResult().replaceAllUsesExcept(moved, moved.getDefiningOp());
      }
      std::optional<unsigned> dim = rowDimOf(op.getDpsInitsMutable()[0]);
      if (!isExit(op))
        tiles[{op.getResult(0), *dim}] = made;
      else if (Value &own = *result++; dim)
        own = b.insertSlice(made, own, offsetsAlong(b, own, *dim, first));
      else
        own = made;
    }
    return results;
  }

  void rewrite(LoopBuilder &b) {
    // No tensor may have a dimension of size one, so a last tile of one row joins the one before.
    int64_t tiles = count / width - (count % width == 1);
    int64_t parts = std::min({tiles, count / kFewestRowsInPart, kMostParts});
    auto exits = llvm::filter_to_vector(ops, [&](auto op) { return isExit(op); });
    Values results;
    for (linalg::GenericOp exit : exits) {
      Sizes sizes = b.sizes(exit.getResult(0));
      sizes.insert(sizes.begin(), crosses(exit), b.getIndexAttr(parts));
      results.push_back(b.empty(sizes, getElementTypeOrSelf(exit.getType(0))));
    }

    results = b.independentNest(b.sizes(parts), results, [&](auto &part, ValueRange carried) {
      Values own(carried);
      for (auto [exit, each] : llvm::zip_equal(exits, own))
        if (crosses(exit))
          each = b.map(b.sizes(exit.getResult(0)), {}, {}, [&](ValueRange) {
            return Values{arith::ConstantOp::create(b, identityOf(exit))};
          })[0];
      auto firstTileOf = [&](Value number) {
        return b.make<arith::DivUIOp>(b.times(number, b.getIndexAttr(tiles)), b.index(parts));
      };
      own = b.loop(firstTileOf(part[0]), firstTileOf(b.plus(part[0], b.getIndexAttr(1))), own,
                   [&](Value tile, ValueRange current) {
                     return emitTile(b, b.times(tile, b.getIndexAttr(width)), width, current);
                   });
      for (auto [exit, each, all] : llvm::zip_equal(exits, own, carried)) {
        expand::Place place(rankOf(all));
        place[0] = part[0];
        each = crosses(exit) ? b.write(each, all, place)[0] : each;
      }
      return own;
    });

    for (auto [exit, result] : llvm::zip_equal(exits, results))
      if (crosses(exit))
        result = combineParts(b, exit, result, exit.getOutputs()[0]);
    if (int64_t done = tiles * width; done < count)
      results = emitTile(b, b.index(done), count - done, results);
    for (auto [exit, result] : llvm::zip_equal(exits, results))
      exit.getResult(0).replaceAllUsesWith(result);
    for (linalg::GenericOp op : llvm::reverse(ops))
      op.erase();
  }

  /// In the order of their block.
  SmallVector<linalg::GenericOp> ops;
  DenseSet<linalg::GenericOp> members;
  const CpuTarget &target;
  DenseMap<linalg::GenericOp, int64_t> rowLoops;
  /// The rows in all, and in a tile.
  int64_t count = 0, width = 0;
};

/// Products, attention and windows have kernels of their own, which know the whole of their work.
bool isPlain(linalg::GenericOp op) {
  auto isWhole = [](Value operand) {
    return isTensor(operand) && tensorTypeOf(operand).hasStaticShape() && !panelsOf(operand);
  };
  return op.getNumResults() == 1 && !op->use_empty() && rankOf(op.getResult(0)) > 0 &&
         llvm::all_of(op->getOperands(), isWhole) &&
         llvm::all_of(op.getIndexingMapsArray(),
                      [](AffineMap map) { return map.isProjectedPermutation(); }) &&
         llvm::all_of(op->getDiscardableAttrs(), [](NamedAttribute attribute) {
           return !attribute.getName().strref().starts_with("kina.") ||
                  llvm::is_contained({kFreeAttr, kFixedLayoutAttr}, attribute.getName());
         });
}

void tileSumsIn(Block &block, const CpuTarget &target) {
  llvm::EquivalenceClasses<Operation *> webs;
  for (linalg::GenericOp op : llvm::reverse(block.getOps<linalg::GenericOp>())) {
    if (!isPlain(op) || estimateProduct(loopSizesOf(op)) < fewestPoints(target))
      continue;
    bool isBroadcast = isView(op) && llvm::none_of(op.getInputs(), [&](Value input) {
                         return isLarge(input, target);
                       });
    if (!isLarge(op.getResult(0), target))
      webs.insert(op);
    else if (!isBroadcast &&
             llvm::all_of(op->getUsers(), [&](Operation *user) { return webs.contains(user); }))
      for (Operation *user : op->getUsers())
        webs.unionSets(user, op);
  }
  llvm::MapVector<Operation *, SmallVector<linalg::GenericOp>> byLeader;
  for (linalg::GenericOp op : block.getOps<linalg::GenericOp>())
    if (webs.contains(op))
      byLeader[webs.getLeaderValue(op)].push_back(op);
  for (auto &[leader, ops] : byLeader)
    Web(std::move(ops), target).tileIfItPays();
}

} // namespace

void tileSums(func::FuncOp function, const CpuTarget &target) {
  llvm::SetVector<Block *> blocks;
  for (linalg::GenericOp op : collectOps<linalg::GenericOp>(function))
    if (isReduction(op) && !isInIndependentLoop(op))
      blocks.insert(op->getBlock());
  for (Block *block : blocks)
    tileSumsIn(*block, target);
}

} // namespace kina
