#include "codegen/host/Launch.h"

#include "codegen/cpu/KernelScope.h"
#include "codegen/cpu/attention/Attention.h"
#include "codegen/host/Profile.h"
#include "core/Attention.h"
#include "plan/RowPrograms.h"
#include "support/Diagnostics.h"
#include "support/Explain.h"

namespace kina::cpu {

/// Below this, handing work to another core, and fetching its results back, costs more than it
/// saves.
constexpr int64_t kFewestSharedCycles = 6000;

/// Calls `function` of the runtime, which shares out the tasks of the kernel that is being timed.
static Reg shareOut(CodeBuilder &b, const Library &library, StringRef function, llvm::Type *result,
                    SmallVector<Reg> arguments) {
  if (!library.options.profile)
    return b.callExternal(function, result, arguments);
  arguments.push_back(b.size(library.profiles.size() - 1));
  return b.callExternal((function + "_traced").str(), result, arguments);
}

/// Two vector ops a cycle, which a tile does with one op for each step.
Reg Launcher::estimateCycles(const Kernel &kernel) {
  Reg ops = b.size(0);
  for (const Stage &stage : kernel.stages) {
    ops = b.add(ops, b.multiply(b.product(host.sizes(stage.domain)), b.size(stage.pointCost + 1)));
    if (!stage.reduction)
      continue;
    bool isTiled = stage.kind == Stage::Kind::Contraction && stage.domain.size() > 1;
    Reg steps = b.product(host.sizes(loopSizesOf(stage.reduction)));
    // Attention has two products, and waits for memory if its queries are few.
    constexpr int64_t kAttentionStep = 4;
    int64_t stepCost = stage.kind == Stage::Kind::Attention ? kAttentionStep : stage.stepCost;
    ops = b.add(ops, b.multiply(steps, b.size(isTiled ? 1 : stepCost)));
    // However few its rows, a product waits for its columns: about a cycle for eight of them.
    constexpr int64_t kOpsToFetch = 4;
    if (stage.kind == Stage::Kind::Contraction)
      ops = b.add(ops,
                  b.size(kOpsToFetch *
                         estimateProduct(sizesOf(linalg::GenericOp(stage.reduction).getInputs()[1]),
                                         /*guess=*/0)));
  }
  return b.divide(ops, 2 * b.target.lanes(4));
}

void Launcher::launch(const Kernel &kernel) {
  KernelScope scope(library.newKernel(describe(kernel)), host, kernel);
  const Stage &first = kernel.stages[0];
  bool isRowProgram =
      kernel.stages.size() > 1 && first.kind != Stage::Kind::Attention && !areSideBySide(kernel);
  switch (isRowProgram ? Stage::Kind::Map : first.kind) {
  case Stage::Kind::Attention:
    (powersOf(first.reduction) ? emitAttentionGradient : emitAttention)(
        scope,
        {privateBytes ? b.size(1) : b.callExternal("kina_rt_thread_count", b.getInt64Ty(), context),
         b.advance(scratch, b.size(privateBytes.value_or(0)))});
    break;
  case Stage::Kind::Contraction:
    emitContraction(scope);
    break;
  case Stage::Kind::BlockedMap:
    emitBlockedMap(scope);
    break;
  default:
    emitLoopKernel(scope);
  }
  scope.b.CreateRetVoid();
  library.scratchBytes =
      std::max(library.scratchBytes, privateBytes.value_or(0) + scope.scratchBytes);
  Reg cycles = estimateCycles(kernel);
  if (!privateBytes && knownValue(scope.taskCount) == 1 &&
      knownValue(cycles) >= 10 * kFewestSharedCycles)
    explain(first.members[0].value.getLoc(), Outcome::Slow,
            "kernel " + describe(kernel) + " runs on one thread: it has too few results to share");
  start(library.finishKernel(scope.b.GetInsertBlock()->getParent()), scope.captures,
        scope.taskCount, cycles, [&] { return profileOf(kernel, host.plan); });
}

void Launcher::copy(Reg to, Reg from, Reg bytes, Location location) {
  if (std::optional<int64_t> known = knownValue(bytes);
      known && *known <= Library::kCopyPartBytes) {
    if (*known != 0)
      b.CreateMemCpy(to, llvm::Align(1), from, llvm::Align(1), bytes);
    return;
  }
  constexpr int64_t kBytesPerCycle = 16;
  Reg tasks = b.divideUp(bytes, Library::kCopyPartBytes);
  start(library.copyKernel(), {{{to, 0}, {from, 8}, {bytes, 16}}, 24, DenseMap<Reg, Reg>()}, tasks,
        b.divide(bytes, kBytesPerCycle), [&] {
          return KernelProfile{"copy", formatPortablePlace(location), 0,
                               2 * knownValue(bytes).value_or(0)};
        });
}

Reg Launcher::share(const Step &loop, llvm::Function *body, const Captures &captures, Reg steps) {
  library.scratchBytes = std::max(library.scratchBytes, *loop.privateBytes);
  pass(captures);
  Reg status = nullptr;
  timed([&] { return profileOfSharedLoop(loop); },
        [&] {
          status = shareOut(b, library, "kina_rt_share_loop", b.getInt32Ty(),
                            {context, library.finishKernel(body), captureSpace, steps});
        });
  return status;
}

void Launcher::pass(const Captures &captures) {
  if (!captureSpace)
    captureSpace = b.variable(b.getInt64Ty(), 0);
  int64_t words = std::max(*knownValue(captureSpace->getArraySize()), captures.bytes / 8);
  captureSpace->setOperand(0, b.getInt32(words));
  for (auto [value, offset] : captures.hostValues)
    b.CreateStore(value, b.advance(captureSpace, b.size(offset)));
}

void Launcher::timed(function_ref<KernelProfile()> profile, function_ref<void()> work) {
  if (!library.options.profile)
    return work();
  Reg number = b.size(library.profiles.size());
  library.profiles.push_back(profile());
  Reg began = b.callExternal("kina_rt_begin_sample", b.getInt64Ty(), {context, number});
  work();
  b.callExternal("kina_rt_end_sample", b.getVoidTy(), {context, number, began});
}

void Launcher::start(llvm::Function *kernel, const Captures &captures, Reg tasks, Reg cycles,
                     function_ref<KernelProfile()> profile) {
  pass(captures);
  auto runHere = [&] {
    Reg free = b.advance(scratch, b.size(privateBytes.value_or(0)));
    b.CreateCall(kernel, {captureSpace, b.size(0), tasks, free});
  };
  if (privateBytes)
    return runHere();
  timed(profile, [&] {
    Reg isLarge = b.CreateICmpSGE(cycles, b.size(kFewestSharedCycles));
    b.branch(
        knownValue(tasks) == 1 ? b.getFalse() : isLarge,
        [&] {
          shareOut(b, library, "kina_rt_parallel", b.getVoidTy(),
                   {context, kernel, captureSpace, tasks});
        },
        runHere);
  });
}

} // namespace kina::cpu
