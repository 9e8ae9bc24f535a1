// A combiner can be any scalar code, and only the common ones, such as a sum, have a rule. With any
// other, the op is written out as a loop that applies it once a step. Loops, slices and maps have
// rules, so the derivative is right for every combiner, though slower than a closed form.
//
//   before:  y = scan(x, f)
//   after:   y = x;  for i in 1..n { y[i] = f(y[i - 1], x[i]) }
//
// A step takes a whole slice: the loop runs only over the reduced loops, the scan's axis, the
// scatter's updates or the window's positions.

#include "autodiff/Expand.h"

#include "autodiff/Combiner.h"
#include "autodiff/DerivedGeneric.h"
#include "autodiff/Values.h"
#include "core/Slices.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kina::autodiff {
namespace {

using Values = SmallVector<Value>;

/// Applies a combiner to like-shaped tensors, element by element.
Values combine(Builder &b, ValueRange accumulators, ValueRange elements, BodyFn body) {
  Values inputs(accumulators);
  llvm::append_range(inputs, elements);
  SmallVector<AffineMap> maps(inputs.size(), b.getMultiDimIdentityMap(rankOf(inputs[0])));
  return b.map(b.sizes(inputs[0]), inputs, maps, body);
}

Values combine(Builder &b, ValueRange accumulators, ValueRange elements, Region &body) {
  return combine(b, accumulators, elements,
                 [&](ValueRange scalars) { return b.inlineBlock(body.front(), scalars); });
}

/// One step of a reduction: its body at fixed values of the reduction loops.
Values reductionStep(Builder &b, linalg::LinalgOp op, ValueRange position, ValueRange carries) {
  llvm::SmallBitVector reduced(op.getNumLoops());
  for (auto [loop, type] : llvm::enumerate(op.getIteratorTypesArray()))
    reduced[loop] = type == utils::IteratorType::reduction;
  auto maps = llvm::map_to_vector(op->getResults(), [&](OpResult result) {
    return compressDims(op.getIndexingMapMatchingResult(result), reduced);
  });
  return b.accumulate({}, carries, maps, [&](ValueRange accumulators) {
    Values indices;
    for (unsigned loop = 0, fixed = 0; loop < reduced.size(); ++loop)
      indices.push_back(reduced[loop] ? position[fixed++]
                                      : linalg::IndexOp::create(b, loop - fixed).getResult());
    IRMapping copies;
    copies.map(op.getRegionOutputArgs(), accumulators);
    for (OpOperand *input : op.getDpsInputOperands()) {
      auto place = llvm::map_to_vector(op.getMatchingIndexingMap(input).getResults(),
                                       [&](AffineExpr e) { return evaluate(b, e, indices); });
      Value source = input->get();
      copies.map(op.getMatchingBlockArgument(input),
                 isTensor(source) ? tensor::ExtractOp::create(b, source, place) : source);
    }
    for (Operation &scalarOp : op.getBlock()->without_terminator()) {
      if (auto index = dyn_cast<linalg::IndexOp>(scalarOp))
        copies.map(index.getResult(), indices[index.getDim()]);
      else
        b.clone(scalarOp, copies);
    }
    return llvm::map_to_vector(op.getBlock()->back().getOperands(),
                               [&](Value value) { return copies.lookupOrDefault(value); });
  });
}

Values expand(Builder &b, linalg::LinalgOp op) {
  Sizes sizes;
  for (auto [size, type] : llvm::zip_equal(loopSizesOf(b, op), op.getIteratorTypesArray()))
    if (type == utils::IteratorType::reduction)
      sizes.push_back(size);
  return repeat(b, 0, b.product(sizes), op.getDpsInits(), [&](Value step, ValueRange carries) {
    return reductionStep(b, op, delinearize(b, step, sizes), carries);
  });
}

Values expand(Builder &b, ScanOp op) {
  Sizes sizes = b.sizes(op.getInputs()[0]);
  OpFoldResult length = std::exchange(sizes[op.getAxis()], b.getIndexAttr(1));
  auto offsetsAt = [&](OpFoldResult step) {
    Sizes offsets(sizes.size(), b.getIndexAttr(0));
    offsets[op.getAxis()] =
        op.getReverse() ? b.subtractSizes(b.subtractSizes(length, b.getIndexAttr(1)), step) : step;
    return offsets;
  };
  return repeat(b, 1, length, op.getInputs(), [&](Value step, ValueRange carries) {
    Sizes previous = offsetsAt(b.subtractSizes(step, b.getIndexAttr(1))), here = offsetsAt(step);
    Values accumulators, elements;
    for (auto [carry, input] : llvm::zip_equal(carries, op.getInputs())) {
      accumulators.push_back(b.slice(carry, previous, sizes));
      elements.push_back(b.slice(input, here, sizes));
    }
    Values next = combine(b, accumulators, elements, op.getBody());
    for (auto [value, carry] : llvm::zip_equal(next, carries))
      value = b.insertSlice(value, carry, here);
    return next;
  });
}

Values expand(Builder &b, ScatterOp op) {
  Sizes sizes = b.sizes(op.getIndices()[0]);
  return repeat(b, 0, b.product(sizes), op.getTargets(), [&](Value step, ValueRange carries) {
    Values position = delinearize(b, step, sizes);
    auto current = [&](Value all) { return readLeading(b, all, position); };
    Values indices = llvm::map_to_vector(op.getIndices(), current);
    Values old = llvm::map_to_vector(
        carries, [&](Value carry) { return gather(b, carry, indices, op.getAxes()); });
    Values next = combine(b, old, llvm::map_to_vector(op.getUpdates(), current), op.getBody());
    for (auto [value, carry] : llvm::zip_equal(next, carries))
      value = scatterReplace(b, carry, indices, op.getAxes(), value);
    return next;
  });
}

Values expand(Builder &b, ReduceWindowOp op) {
  auto gaps = llvm::map_to_vector(op.getInputDilations(), [](int64_t n) { return n - 1; });
  Values padded, inits;
  for (auto [input, init] : llvm::zip_equal(op.getInputs(), op.getInits()))
    padded.push_back(b.pad(input, b.toScalar(init), op.getLow(), op.getHigh(), gaps));
  Sizes sizes = b.sizes(padded[0]), window = b.sizes(op.getWindow());
  for (auto [size, extent, dilation, stride] :
       llvm::zip_equal(sizes, op.getWindow(), op.getWindowDilations(), op.getStrides())) {
    Value room = b.index(b.addSizes(size, b.getIndexAttr(stride - (extent - 1) * dilation - 1)));
    room = b.make<arith::MaxSIOp>(room, b.index(0));
    size = getAsOpFoldResult(b.make<arith::DivUIOp>(room, b.index(stride)));
  }
  for (Value init : op.getInits())
    inits.push_back(b.broadcast(init, sizes, {}));

  Combiner::Kind kind = combinerKindOf(op.getBody());
  return repeat(b, 0, b.product(window), inits, [&](Value step, ValueRange carries) {
    Sizes offsets;
    for (auto [index, dilation] :
         llvm::zip_equal(delinearize(b, step, window), op.getWindowDilations()))
      offsets.push_back(b.multiplySizes(index, b.getIndexAttr(dilation)));
    Values elements;
    for (Value input : padded)
      elements.push_back(stridedSlice(b, input, offsets, sizes, b.sizes(op.getStrides())));
    return combine(b, carries, elements, [&](ValueRange scalars) {
      Values next = b.inlineBlock(op.getBody().front(), scalars);
      // In a pool the first of equal elements gets the whole gradient.
      if (Number old{b, scalars[0]}; Combiner{kind}.isExtremum())
        next[0] = where(equal(old, old.with(next[0])), old, old.with(next[0]));
      return next;
    });
  });
}

bool isPlainPool(ReduceWindowOp op) {
  Combiner::Kind kind = combinerKindOf(op.getBody());
  double infinity = std::numeric_limits<double>::infinity();
  auto isOne = [](int64_t n) { return n == 1; };
  return Combiner{kind}.isExtremum() && llvm::all_of(op.getInputDilations(), isOne) &&
         llvm::all_of(op.getWindowDilations(), isOne) &&
         uniformValueOf(op.getInits()[0]) == (kind == Combiner::Maximum ? -infinity : infinity);
}

bool hasRule(Operation *op, const Activity &activity) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([&](linalg::LinalgOp structured) {
        return llvm::none_of(op->getResults(), [&](OpResult result) {
          return activity.isActive(result) &&
                 combinerOf(structured, result.getResultNumber()).kind == Combiner::Other;
        });
      })
      .Case([](ScanOp scan) { return combinerKindOf(scan.getBody()) == Combiner::Sum; })
      .Case([](ScatterOp scatter) {
        return llvm::is_contained({Combiner::Sum, Combiner::Replace},
                                  combinerKindOf(scatter.getBody()));
      })
      .Case([](ReduceWindowOp windows) {
        return combinerKindOf(windows.getBody()) == Combiner::Sum || isPlainPool(windows);
      })
      .Default(true);
}

} // namespace

bool expandIntoLoops(Operation *root, const Activity &activity) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (activity.isActive(op) && !hasRule(op, activity))
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    Builder b(op);
    Values results = llvm::TypeSwitch<Operation *, Values>(op)
                         .Case<linalg::LinalgOp, ScanOp, ScatterOp, ReduceWindowOp>(
                             [&](auto known) { return expand(b, known); });
    for (auto [old, result] : llvm::zip_equal(op->getResults(), results))
      old.replaceAllUsesWith(castLike(b, result, old));
    op->erase();
  }
  return !ops.empty();
}

} // namespace kina::autodiff
