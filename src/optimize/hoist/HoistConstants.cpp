// Moves work on constants into an initialiser, which runs once when they are bound, and whose
// results become extra arguments of the entry. A result that is much larger than what it is made
// from, such as a mask from indices, is computed again by each call instead.
//
//   before:  main(w: constant, x) = x @ pack(w * gain)
//   after:   main.initialize(w) = pack(w * gain);  main(w, x, packed) = x @ packed

#include "optimize/Constness.h"
#include "optimize/Passes.h"

#include "core/Attention.h"
#include "core/Doubles.h"
#include "core/Entry.h"
#include "core/Lowered.h"
#include "core/WeightOps.h"

namespace kina {
namespace {

/// A kept value may be this large even when it is made from less, as a mask is.
constexpr int64_t kFreeGrowthBytes = 1 << 20;

class Hoister {
public:
  explicit Hoister(func::FuncOp entry) : entry(entry), constness(entry) {
    // A program with nothing variable would move whole, and leave its calls nothing to do.
    hasVariableArgument = llvm::any_of(
        entry.getArguments(), [&](Value argument) { return !constness.isConstant(argument); });
  }

  void run() {
    entry.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (op == entry)
        return WalkResult::advance();
      if (constness.isConstant(op)) {
        constantOps.push_back(op);
        measure(op);
        return WalkResult::skip();
      }
      needed.insert_range(op->getOperands());
      return WalkResult::advance();
    });
    chooseValues();
    if (!kept.empty() || !llvm::all_of(constantOps, isMemoryEffectFree))
      buildInitializer();
  }

private:
  /// Records how many bytes of true constants each result is made from.
  void measure(Operation *op) {
    int64_t bytes = 0;
    for (Value input : inputsOf(op))
      bytes = std::max(bytes, sourceBytesOf(input));
    if (!isa<arith::ConstantOp, CallRuntimeOp>(op))
      for (Value result : op->getResults())
        sourceBytes[result] = bytes;
  }

  int64_t sourceBytesOf(Value value) const {
    if (auto found = sourceBytes.find(value); found != sourceBytes.end())
      return found->second;
    SplatElementsAttr splat;
    if (!isTensor(value) || matchPattern(value, m_Constant(&splat)))
      return 0;
    return staticBytes(tensorTypeOf(value));
  }

  bool isWorthKeeping(Value value) const {
    Operation *op = value.getDefiningOp();
    if (!isMemoryEffectFree(op))
      return true;
    if (!hasVariableArgument || isa<tensor::FromElementsOp, DequantizeOp>(op) ||
        op->hasAttr(kScoresAttr))
      return false;
    if (!isTensor(value))
      return isa<scf::SCFDialect>(op->getDialect());
    if (panelsOf(value) || isHostTable(value))
      return !isa<tensor::EmptyOp>(op);
    // Recomputing a map is no worse than reading a much larger copy of its result.
    auto generic = dyn_cast<linalg::GenericOp>(op);
    bool isCostly = isa<scf::SCFDialect>(op->getDialect()) || (generic && isReduction(generic));
    return isCostly || (!isFree(op) && staticBytes(tensorTypeOf(value)) <=
                                           std::max(kFreeGrowthBytes, 2 * sourceBytesOf(value)));
  }

  /// Walks back from what the calls need to the last constants that are worth their memory.
  void chooseValues() {
    for (Operation *op : llvm::reverse(constantOps)) {
      for (Value result : op->getResults()) {
        if (!needed.contains(result))
          continue;
        if (isWorthKeeping(result))
          kept.push_back(result);
        else
          needed.insert_range(inputsOf(op));
      }
    }
  }

  /// Each op waits until a kept value or an effect needs it. A program may begin by widening all of
  /// its weights, and those copies would otherwise be in memory together.
  SmallVector<Operation *> inOrderOfNeed() const {
    DenseSet<Value> results(llvm::from_range, kept);
    DenseMap<Operation *, size_t> waiting;
    SmallVector<Operation *> order;
    for (auto [position, op] : llvm::enumerate(constantOps)) {
      waiting[op] = position;
      if (isMemoryEffectFree(op) &&
          llvm::none_of(op->getResults(), [&](Value result) { return results.contains(result); }))
        continue;
      SmallVector<size_t> due;
      for (SmallVector<Operation *> pending = {op}; !pending.empty();) {
        auto found = waiting.find(pending.pop_back_val());
        if (found == waiting.end())
          continue;
        due.push_back(found->second);
        for (Value input : inputsOf(found->first))
          pending.push_back(input.getDefiningOp());
        waiting.erase(found);
      }
      llvm::sort(due);
      for (size_t each : due)
        order.push_back(constantOps[each]);
    }
    return order;
  }

  void buildInitializer() {
    Builder b(entry);
    auto initializer = func::FuncOp::create(b, (entry.getName() + ".initialize").str(),
                                            b.getFunctionType(entry.getArgumentTypes(), {}));
    initializer.setPrivate();
    if (Attribute avoids = entry->getAttr(kAvoidsDoublesAttr))
      initializer->setAttr(kAvoidsDoublesAttr, avoids);
    b.setInsertionPointToStart(initializer.addEntryBlock());
    IRMapping mapping;
    mapping.map(entry.getArguments(), initializer.getArguments());
    for (Operation *op : inOrderOfNeed())
      b.clone(*op, mapping);
    SmallVector<Value> results;
    for (Value value : kept)
      results.push_back(isTensor(value) ? mapping.lookup(value)
                                        : b.toTensor(mapping.lookup(value)));
    func::ReturnOp::create(b, results);
    initializer.setType(
        b.getFunctionType(entry.getArgumentTypes(), ValueRange(results).getTypes()));

    entry->setAttr(kInitializerAttr, FlatSymbolRefAttr::get(initializer));
    unsigned first = entry.getNumArguments();
    (void)entry.insertArguments(SmallVector<unsigned>(kept.size(), first),
                                initializer.getResultTypes(),
                                SmallVector<DictionaryAttr>(kept.size()),
                                SmallVector<Location>(kept.size(), entry.getLoc()));
    b.setInsertionPointToStart(&entry.front());
    for (auto [value, argument] : llvm::zip_equal(kept, entry.getArguments().drop_front(first)))
      value.replaceAllUsesWith(isTensor(value) ? argument : b.toScalar(argument));
    for (Operation *op : llvm::reverse(constantOps))
      if (op->use_empty())
        op->erase();
  }

  func::FuncOp entry;
  Constness constness;
  bool hasVariableArgument;
  SmallVector<Operation *> constantOps;
  DenseMap<Value, int64_t> sourceBytes;
  DenseSet<Value> needed;
  SmallVector<Value> kept;
};

} // namespace

void hoistConstants(func::FuncOp function) { Hoister(function).run(); }

} // namespace kina
