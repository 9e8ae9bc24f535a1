// Threads share a reduction's results, so one with a single result would run on one thread. Its
// outermost loop is made parallel instead, and a second, small reduction combines the parts.
//
//   before:  total += x[i, j]
//   after:   parts[i] += x[i, j];  total += parts[i]

#include "optimize/Passes.h"
#include "optimize/Rewriting.h"
#include "optimize/simplify/PartialResults.h"

namespace kina {

/// About 10 microseconds of work.
constexpr int64_t kSmallestSharedReduction = 1 << 16;
/// A part should be long enough to hide its horizontal sum.
constexpr int64_t kSmallestPart = 256;

/// Makes a reduction over one long loop a reduction over rows, if its length has a fitting divisor.
static linalg::GenericOp foldIntoRows(linalg::GenericOp generic) {
  constexpr int64_t kFewestRows = 4;
  int64_t length = generic.getStaticLoopRanges()[0], rows = 64;
  while (rows >= kFewestRows && length % rows != 0)
    --rows;
  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  if (length < kSmallestSharedReduction || rows < kFewestRows || generic.hasIndexSemantics() ||
      generic.hasDynamicShape() ||
      !llvm::all_of(maps, [](AffineMap map) { return map.isProjectedPermutation(); }))
    return generic;
  Builder b(generic);
  SmallVector<Value> inputs(generic.getInputs());
  for (AffineMap &map : maps)
    map = map.getNumResults() ? b.getMultiDimIdentityMap(2) : b.projection(2, {});
  for (Value &input : inputs)
    if (rankOf(input) == 1)
      input = createReshape(b, input, tensorTypeOf(input).clone({rows, length / rows}), {});
  Value result = b.accumulate(inputs, generic.getOutputs(), maps, [&](ValueRange elements) {
    return b.inlineBlock(*generic.getBody(), elements);
  })[0];
  replaceOp(generic, result);
  return result.getDefiningOp<linalg::GenericOp>();
}

static void split(linalg::GenericOp generic) {
  Sizes loops = loopSizesOf(generic);
  if (!identityOf(generic) || loops.size() < 2 ||
      estimateProduct(loops) < kSmallestSharedReduction ||
      estimateProduct(ArrayRef(loops).drop_front()) < kSmallestPart)
    return;
  Builder b(generic);
  Value init = generic.getOutputs()[0];
  Value identity = arith::ConstantOp::create(b, identityOf(generic));
  Value starts =
      b.map(loops[0], {}, {}, [&](ValueRange) { return SmallVector<Value>{identity}; })[0];

  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  maps.back() = b.projection(loops.size(), 0);
  Value parts = b.accumulate(generic.getInputs(), starts, maps, [&](ValueRange elements) {
    return b.inlineBlock(*generic.getBody(), elements);
  })[0];
  replaceOp(generic, combineParts(b, generic, parts, init));
}

void splitReductions(func::FuncOp function) {
  for (linalg::GenericOp generic : collectOps<linalg::GenericOp>(function))
    if (generic.getNumResults() == 1 && rankOf(generic.getResult(0)) == 0)
      split(generic.getNumLoops() == 1 ? foldIntoRows(generic) : generic);
}

} // namespace kina
