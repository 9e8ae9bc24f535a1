// Tidies up after the passes that lower. Upstream's canonicaliser would bring back ops that were
// lowered away, so this runs folds, a few chosen patterns and CSE.
//
//   before:  ones = fill(1);  a = map(x + ones);  b = map(x + ones)
//   after:   a = map(x + 1), which b's users read too

#include "optimize/Passes.h"
#include "optimize/Rewriting.h"

#include "core/Attention.h"
#include "core/MergeEqualOps.h"

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace kina {

static LogicalResult mergeReshapes(ReshapeOp reshape, PatternRewriter &rewriter) {
  Value source = reshape.getSource();
  if (auto inner = source.getDefiningOp<ReshapeOp>()) {
    rewriter.modifyOpInPlace(reshape,
                             [&] { reshape.getSourceMutable().assign(inner.getSource()); });
    return success();
  }
  if (source.getType() != reshape.getType() || sizesOf(source) != sizesOf(reshape))
    return failure();
  rewriter.replaceOp(reshape, source);
  return success();
}

static bool isWhole(OffsetSizeAndStrideOpInterface slice, Value whole, Value part) {
  return whole.getType() == part.getType() && llvm::equal(slice.getMixedSizes(), sizesOf(whole)) &&
         llvm::all_of(slice.getMixedStrides(), isOneInteger);
}

static LogicalResult dropWholeSlice(tensor::ExtractSliceOp slice, PatternRewriter &rewriter) {
  if (!isWhole(slice, slice.getSource(), slice))
    return failure();
  rewriter.replaceOp(slice, slice.getSource());
  return success();
}

static LogicalResult dropIdentity(linalg::GenericOp generic, PatternRewriter &rewriter) {
  if (generic.getNumResults() != 1 || !isView(generic) || isPartOfAttention(generic))
    return failure();
  auto element = dyn_cast<BlockArgument>(generic.getBody()->getTerminator()->getOperand(0));
  if (!element || element.getOwner() != generic.getBody())
    return failure();
  OpOperand *source = generic.getMatchingOpOperand(element);
  if (source->get().getType() != generic.getType(0) ||
      generic.getMatchingIndexingMap(source) != generic.getIndexingMapsArray().back())
    return failure();
  rewriter.replaceOp(generic, source->get());
  return success();
}

/// The scalar that every element of `tensor` is, if there is one.
static Value splatValueOf(Value tensor, Builder &b) {
  while (isa_and_nonnull<ReshapeOp, tensor::ExtractSliceOp>(tensor.getDefiningOp()) &&
         getElementTypeOrSelf(tensor) ==
             getElementTypeOrSelf(tensor.getDefiningOp()->getOperand(0)))
    tensor = tensor.getDefiningOp()->getOperand(0);
  SplatElementsAttr splat;
  if (matchPattern(tensor, m_Constant(&splat))) {
    auto element = splat.getSplatValue<Attribute>();
    if (auto parts = dyn_cast<ArrayAttr>(element))
      return complex::ConstantOp::create(b, splat.getElementType(), parts);
    return arith::ConstantOp::create(b, cast<TypedAttr>(element));
  }
  if (auto elements = tensor.getDefiningOp<tensor::FromElementsOp>())
    return llvm::all_equal(elements.getElements()) ? elements.getElements()[0] : Value();
  auto generic = tensor.getDefiningOp<linalg::GenericOp>();
  if (!generic || isReduction(generic))
    return {};
  Value yielded =
      generic.getBody()->getTerminator()->getOperand(cast<OpResult>(tensor).getResultNumber());
  return yielded.getParentBlock() == generic.getBody() ? Value() : yielded;
}

/// Reads splat inputs as scalars. The operands stay, unread, since they may give a loop its size.
static LogicalResult captureSplats(linalg::GenericOp generic, PatternRewriter &rewriter) {
  // A contraction is fast only with both of its operands.
  if (matchProductIn(generic) || isPartOfAttention(generic))
    return failure();
  bool hasChanged = false;
  Builder b(generic.getLoc(), rewriter);
  for (OpOperand *input : generic.getDpsInputOperands()) {
    BlockArgument element = generic.getMatchingBlockArgument(input);
    if (Value scalar = element.use_empty() ? Value() : splatValueOf(input->get(), b)) {
      rewriter.replaceAllUsesWith(element, scalar);
      hasChanged = true;
    }
  }
  return success(hasChanged);
}

static LogicalResult extractSplat(tensor::ExtractOp extract, PatternRewriter &rewriter) {
  Builder b(extract.getLoc(), rewriter);
  Value scalar = splatValueOf(extract.getTensor(), b);
  if (scalar)
    rewriter.replaceOp(extract, scalar);
  return success(bool(scalar));
}

static LogicalResult dropTrueAssert(AssertOp check, PatternRewriter &rewriter) {
  if (!matchPattern(check.getCondition(), m_One()))
    return failure();
  rewriter.eraseOp(check);
  return success();
}

static LogicalResult takeKnownBranch(scf::IfOp branch, PatternRewriter &rewriter) {
  std::optional<int64_t> condition = getConstantIntValue(branch.getCondition());
  if (!condition)
    return failure();
  SmallVector<Value> results;
  if (Block *taken = *condition ? branch.thenBlock() : branch.elseBlock()) {
    Operation *yield = taken->getTerminator();
    results = yield->getOperands();
    rewriter.inlineBlockBefore(taken, branch);
    rewriter.eraseOp(yield);
  }
  rewriter.replaceOp(branch, results);
  return success();
}

/// Reads a carry that a loop never changes from outside it. This is how JAX passes weights.
static LogicalResult bypassUnchangedCarries(scf::WhileOp loop, PatternRewriter &rewriter) {
  if (!llvm::equal(loop.getConditionOp().getArgs(), loop.getBeforeArguments()))
    return failure();
  llvm::BitVector unchanged(loop.getNumResults());
  for (auto [i, yielded] : llvm::enumerate(loop.getYieldOp().getResults()))
    unchanged[i] = yielded == loop.getAfterArguments()[i] || yielded == loop.getInits()[i];
  if (unchanged.none())
    return failure();

  SmallVector<Value> inits;
  for (auto [i, init] : llvm::enumerate(loop.getInits())) {
    if (!unchanged[i]) {
      inits.push_back(init);
      continue;
    }
    rewriter.replaceAllUsesWith(loop.getBeforeArguments()[i], init);
    rewriter.replaceAllUsesWith(loop.getAfterArguments()[i], init);
  }
  loop.getYieldOp()->eraseOperands(unchanged);
  for (int i = unchanged.find_last(); i >= 0; i = unchanged.find_prev(i))
    loop.getConditionOp().getArgsMutable().erase(i);
  auto smaller = scf::WhileOp::create(rewriter, loop.getLoc(), ValueRange(inits).getTypes(), inits);
  for (auto [from, to] : llvm::zip_equal(loop->getRegions(), smaller->getRegions())) {
    from.front().eraseArguments(unchanged);
    rewriter.inlineRegionBefore(from, to, to.end());
  }
  SmallVector<Value> results(loop.getInits());
  auto next = smaller.result_begin();
  for (auto [i, result] : llvm::enumerate(results))
    if (!unchanged[i])
      result = *next++;
  rewriter.replaceOp(loop, results);
  return success();
}

/// A counted loop whose carry keeps a dynamic size gives that size back.
static LogicalResult forwardKeptSize(tensor::DimOp dimOp, PatternRewriter &rewriter) {
  Value source = dimOp.getSource();
  auto argument = dyn_cast<BlockArgument>(source);
  auto loop =
      dyn_cast<scf::ForOp>(argument ? argument.getOwner()->getParentOp() : source.getDefiningOp());
  if (!loop)
    return failure();
  if (!argument)
    argument = loop.getTiedLoopRegionIterArg(loop.getTiedLoopInit(cast<OpResult>(source)));
  int64_t dim = *dimOp.getConstantIndex();
  Value yielded = loop.getTiedLoopYieldedValue(argument)->get();
  OpFoldResult before = sizeOf(loop.getTiedLoopInit(argument)->get(), dim),
               after = sizeOf(yielded, dim);
  // The size of a tensor that is only updated comes from the carry itself.
  while (auto update = yielded.getDefiningOp<DestinationStyleOpInterface>())
    yielded = update.getTiedOpOperand(cast<OpResult>(yielded))->get();
  if (!before ||
      !(yielded == argument || (after && (after == before || after == sizeOf(argument, dim)))))
    return failure();
  rewriter.replaceOp(dimOp, Builder(dimOp.getLoc(), rewriter).index(before));
  return success();
}

static void foldAndMerge(func::FuncOp function) {
  RewritePatternSet patterns(function.getContext());
  patterns.add(mergeReshapes).add(dropWholeSlice).add(dropIdentity).add(captureSplats);
  patterns.add(extractSplat).add(dropTrueAssert).add(takeKnownBranch).add(bypassUnchangedCarries);
  patterns.add(forwardKeptSize);
  scf::ForOp::getCanonicalizationPatterns(patterns, function.getContext());
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal().setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
  config.setMaxIterations(1);
  (void)applyPatternsGreedily(function, std::move(patterns), config);
  mergeEqualOps(function);
}

void simplify(func::FuncOp function) {
  // Sizes that CSE finds equal let more checks and reshapes fold, so dynamic programs go round
  // again.
  constexpr int kRoundsWithDynamicSizes = 3;
  for (int round = 0; round < kRoundsWithDynamicSizes; ++round) {
    resolveSizes(function);
    bool isStatic = collectOps<tensor::DimOp>(function).empty();
    foldAndMerge(function);
    if (isStatic && round > 0)
      break;
  }
  resolveSizes(function);
}

} // namespace kina
