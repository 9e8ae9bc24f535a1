#include "optimize/Optimize.h"

#include "core/Inline.h"
#include "core/Placement.h"
#include "optimize/Passes.h"
#include "optimize/batch/Tiles.h"
#include "optimize/expand/Expand.h"
#include "optimize/gather/Gathers.h"
#include "optimize/layout/GrowInPlace.h"
#include "optimize/layout/SpreadLanes.h"
#include "optimize/named/NamedOps.h"
#include "optimize/quantize/MultiplyIntegers.h"
#include "target/TargetFlags.h"

#include "mlir/Pass/Pass.h"

namespace kina {
namespace {

using RewriteFn = LogicalResult (*)(ModuleOp, const Target &);

enum class Processor { Any, Cpu, Gpu };

struct Rewrite {
  StringRef flag;
  StringRef description;
  RewriteFn run;
  Processor only = Processor::Any;
  /// What a GPU must offer, if anything.
  bool GpuTarget::*needs = nullptr;
};

template <auto Function>
LogicalResult onFunctions(ModuleOp module, const Target &target) {
  for (func::FuncOp function : llvm::to_vector(module.getOps<func::FuncOp>())) {
    if constexpr (std::is_invocable_v<decltype(Function), func::FuncOp>)
      Function(function);
    else if constexpr (std::is_invocable_v<decltype(Function), func::FuncOp, const CpuTarget &>)
      Function(function, target.cpu);
    else
      Function(function, target);
  }
  return success();
}

template <auto Function>
LogicalResult onModule(ModuleOp module, const Target & /*target*/) {
  if constexpr (std::is_void_v<decltype(Function(module))>) {
    Function(module);
    return success();
  } else {
    return Function(module);
  }
}

LogicalResult inlineIntoEntries(ModuleOp module) {
  if (failed(inlineCalls(module, entryBlocksOf(module))))
    return failure();
  for (func::FuncOp function : llvm::make_early_inc_range(module.getOps<func::FuncOp>()))
    if (!function.isPublic())
      function.erase();
  return success();
}

constexpr Rewrite kSimplify{"kina-simplify", "Fold, merge identical ops and drop dead ones",
                            onFunctions<simplify>};

/// The pipeline, in order.
constexpr Rewrite kPipeline[] = {
    {"kina-inline", "Inline every call and drop private functions", onModule<inlineIntoEntries>},
    {"kina-drop-transfers", "Drop the transfers of a program that is wholly on the GPU",
     onModule<dropNeedlessTransfers>, Processor::Gpu},
    {"kina-merge-sums", "Send small sums over ranks in one message", onFunctions<mergeSums>},
    {"kina-lower-collectives", "Turn collectives into calls of the runtime",
     onFunctions<lowerCollectives>},
    {"kina-lower-effects", "Turn print, load and save into calls of the runtime",
     onModule<lowerEffects>},
    {"kina-scatter-in-place", "Drop a transpose and its inverse around a scatter",
     onFunctions<scatterInPlace>},
    {"kina-expand-in-parallel", "Rewrite scatter, sort and scan into passes over whole tensors",
     onFunctions<expandInParallel>, Processor::Gpu},
    {"kina-expand-structured-ops",
     "Rewrite scatter, sort, scan, FFT and linear algebra into loops and generics",
     expandStructuredOps},
    {"kina-split-complex-products", "Compute a product of complex matrices as four real ones",
     onFunctions<splitComplexProducts>, Processor::Cpu},
    // Before anything folds: upstream's folds of complex ops ignore rounding and branch cuts.
    {"kina-lower-complex", "Compute complex ops on real and imaginary parts",
     onModule<lowerComplex>},
    {"kina-pack-nibbles", "Make 4-bit arguments and results bytes that hold two elements",
     onFunctions<packNibbles>},
    {"kina-winograd", "Give 3x3 convolutions with many channels fewer products",
     onFunctions<applyWinograd>, Processor::Cpu},
    {"kina-lower-windows", "Turn convolutions and window reductions into padding and a generic",
     onFunctions<lowerWindows>},
    {"kina-grow-in-place", "Give concatenations that extend one another one tensor",
     onFunctions<growInPlace>},
    {"kina-lower-to-generics", "Leave only generics, slices, updates and kina.reshape on tensors",
     onFunctions<lowerToGenerics>},
    {"kina-drop-unit-dims", "Remove every dimension of size one, which changes no memory layout",
     onFunctions<dropUnitDims>},
    {"kina-lower-irregular-generics", "Turn generics that no emitter takes into plain loops",
     onFunctions<lowerIrregularGenerics>},
    {"kina-scalarize", "Keep tiny tensors in scalars, also across loops and branches",
     onFunctions<scalarize>, Processor::Cpu},
    {"kina-scalarize-for-device", "Keep rank-0 tensors, and sizes and offsets, in scalars",
     onFunctions<scalarizeForDevice>, Processor::Gpu},
    kSimplify,
    {"kina-avoid-doubles", "Keep f64 off the device, where the program has no tensor of it",
     onFunctions<avoidDoubles>, Processor::Gpu, &GpuTarget::mayLackDoubles},
    {"kina-multiply-integers", "Multiply the bytes of two dequantised tensors, and scale the sums",
     onFunctions<multiplyIntegers>, Processor::Cpu},
    {"kina-inline-iotas", "Let a gather name the items of its batch by its own loops",
     onFunctions<inlineIotas>, Processor::Cpu},
    {"kina-propagate-layouts", "Keep a convolution's layout until the next one",
     onFunctions<propagateLayouts>},
    {"kina-split-reductions", "Give a large reduction with one result parts for threads to share",
     onFunctions<splitReductions>, Processor::Cpu},
    {"kina-select-before-widening", "Take a slice of stacked weights while they are narrow",
     onFunctions<selectBeforeWidening>},
    {"kina-absorb-transposes", "Move a transpose of a contraction's result into it",
     onFunctions<absorbTransposes>},
    {"kina-absorb-casts", "Move casts and transposes of a contraction's operands into it",
     onFunctions<absorbCasts>},
    {"kina-fuse-attention", "Make one reduction of a product, a softmax and a product",
     onFunctions<fuseAttention>},
    {"kina-share-repeats", "Let a product read an operand with repeated slices where it lies",
     onFunctions<shareRepeats>, Processor::Cpu},
    {"kina-move-long-axis-last", "Store a batch of short rows so that vectors run across it",
     onFunctions<moveLongAxisLast>, Processor::Cpu},
    {"kina-read-pieces-in-place", "Let maps read a roll or a padding without storing it",
     onFunctions<readPiecesInPlace>, Processor::Cpu},
    {"kina-batch-scan-inputs", "Multiply all of a loop's input slices by its weights at once",
     onFunctions<batchScanInputs>},
    {"kina-quantize-weights", "Quantise large constant matrices, if that is asked for",
     onFunctions<quantizeWeights>},
    {"kina-pack-quantized", "Keep the quantised weights of an f32 product narrow, in panels",
     onFunctions<packQuantizedProducts>, Processor::Cpu},
    {"kina-sink-gathers", "Compute only the rows that a gather takes of a widened table",
     onFunctions<sinkGathers>},
    {"kina-round-to-bf16", "Round the operands of f32 products, if that is allowed",
     onFunctions<roundToBf16>, Processor::Cpu},
    {"kina-fuse-dequantization", "Compute another matrix-vector product's weights as it reads them",
     onFunctions<fuseDequantization>, Processor::Cpu},
    {"kina-keep-weights-narrow",
     "Dequantise the weights of a product with few rows as it loads them",
     onFunctions<keepWeightsNarrow>, Processor::Gpu},
    {"kina-spread-lanes", "Lay out pairwise reductions and narrow groups for lanes across results",
     onFunctions<spreadLanes>, Processor::Cpu},
    {"kina-set-encoding", "Pack the operands of contractions for the target's register tile",
     onFunctions<setEncodings>, Processor::Cpu},
    {"kina-tabulate-selections",
     "Pack every slice of stacked weights, so that a call only picks one",
     onFunctions<tabulateSelections>, Processor::Cpu},
    {"kina-gather-from-panels", "Let gathers read the copy that a product has packed of a table",
     onFunctions<gatherFromPanels>, Processor::Cpu},
    {"kina-set-host-encoding",
     "The same for the contractions that a mixed program leaves to the host",
     onFunctions<setHostEncodings>, Processor::Gpu},
    {"kina-order-operands", "Copy an operand that a GPU's tile would read with gaps",
     onFunctions<orderOperands>, Processor::Gpu},
    // After the encoding, so that weights are packed once.
    {"kina-hoist-invariants", "Move out of loops what they do not change",
     onFunctions<hoistInvariants>},
    {"kina-tile-batches", "Run a loop over a batch for one tile of its items at a time",
     onFunctions<tileBatches>, Processor::Cpu},
    {"kina-hoist-constants", "Move work on constants into an initialiser",
     onFunctions<hoistConstants>},
    {"kina-tile-sums", "Make a tensor that only sums read a few rows at a time",
     onFunctions<tileSums>, Processor::Cpu},
    {"kina-pad-in-place", "Let windows test their indices rather than read a padded copy",
     onFunctions<padInPlace>, Processor::Gpu},
    kSimplify,
    {"kina-prepare-for-planning", "Drop barriers, rotate loops and give each update its own target",
     onFunctions<prepareForPlanning>},
    {"kina-keep-scalars-on-device", "Make tensors of the scalars that the host need not wait for",
     onFunctions<keepScalarsOnDevice>, Processor::Gpu},
};

/// For `kina opt` alone.
constexpr Rewrite kOptionalRewrites[] = {
    {"linalg-generalize-named-ops", "Turn named linalg ops, but not linalg.map, into generics",
     onModule<generalizeNamedOps>},
    {"kina-lift-contractions", "Turn contractions into transposes, casts and a named product",
     onModule<liftContractions>},
    {"kina-expand-vectors", "Turn matvec and vecmat into matmul with a unit dimension",
     onModule<expandVectors>},
};

class RewritePass : public PassWrapper<RewritePass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RewritePass)

  RewritePass(const Rewrite &rewrite, Target target)
      : rewrite(rewrite), target(std::move(target)) {}

  StringRef getName() const override { return rewrite.flag; }
  StringRef getArgument() const override { return rewrite.flag; }
  StringRef getDescription() const override { return rewrite.description; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<KinaDialect>();
  }
  void runOnOperation() override {
    if (failed(rewrite.run(getOperation(), target)))
      signalPassFailure();
  }

private:
  Rewrite rewrite;
  Target target;
};

struct PipelineFlags : TargetFlags {
  Option<std::string> before{*this, "before",
                             llvm::cl::desc("Stop before the pass with this flag")};
};

void addPasses(OpPassManager &passes, ArrayRef<Rewrite> rewrites, const Target &target) {
  const std::optional<GpuTarget> &gpu = target.gpu;
  for (const Rewrite &rewrite : rewrites)
    if (gpu ? rewrite.only != Processor::Cpu && (!rewrite.needs || *gpu.*rewrite.needs)
            : rewrite.only != Processor::Gpu)
      passes.addPass(std::make_unique<RewritePass>(rewrite, target));
}

} // namespace

void addOptimizePasses(OpPassManager &passes, const Target &target) {
  addPasses(passes, kPipeline, target);
}

void registerOptimizePasses() {
  // Each is a pipeline to MLIR, so that it takes the target's options.
  auto add = [](StringRef flag, StringRef description, auto choose) {
    registerPassPipeline(
        flag, description,
        [choose](OpPassManager &passes, StringRef text,
                 function_ref<LogicalResult(const Twine &)> fail) {
          PipelineFlags flags;
          std::optional<Target> target = flags.parse(text, fail);
          return target ? choose(passes, *target, flags.before, fail) : failure();
        },
        [](function_ref<void(const mlir::detail::PassOptions &)> show) { show(PipelineFlags()); });
  };
  DenseSet<StringRef> added;
  for (const Rewrite &rewrite : llvm::concat<const Rewrite>(kPipeline, kOptionalRewrites))
    if (added.insert(rewrite.flag).second)
      add(rewrite.flag, rewrite.description,
          [&rewrite](OpPassManager &passes, const Target &target, StringRef, auto) {
            passes.addPass(std::make_unique<RewritePass>(rewrite, target));
            return success();
          });
  add("kina-optimize", "The whole optimisation pipeline",
      [](OpPassManager &passes, const Target &target, StringRef before, auto fail) {
        ArrayRef<Rewrite> rewrites = ArrayRef(kPipeline).take_until(
            [&](const Rewrite &rewrite) { return rewrite.flag == before; });
        if (!before.empty() && rewrites.size() == std::size(kPipeline))
          return fail("the pipeline has no pass '" + before + "'");
        addPasses(passes, rewrites, target);
        return success();
      });
}

} // namespace kina
