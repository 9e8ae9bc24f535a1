#include "codegen/cpu/Streaming.h"

#include "llvm/IR/IntrinsicsX86.h"

namespace kina::cpu {

/// What the cores of one die share on most processors. The size that a system reports is often the
/// whole socket's.
constexpr int64_t kLastCacheBytes = 32 << 20;

/// What a stage touches of a tensor at most. Dynamic sizes count for nothing.
static int64_t bytesOf(const Stage &stage, Value tensor) {
  return std::min(estimateProduct(stage.domain, /*guess=*/0),
                  estimateProduct(sizesOf(tensor), /*guess=*/0)) *
         elementBytes(getElementTypeOrSelf(tensor));
}

static bool writesWholeLines(const CpuTarget &target, const Stage &stage, Type element) {
  return stage.kind == Stage::Kind::Map && !isa<ComplexType>(element) &&
         chooseWidth(target, stage, stage.pointCost) * elementBytes(element) % kCacheLine == 0;
}

void chooseStreamedBuffers(KernelScope &scope) {
  const Kernel &kernel = scope.kernel;
  // A later stage may read what an earlier one stores.
  const Stage &last = kernel.stages.back();
  // This saves a quarter on a Zen 5. A Zen 3 gains nothing, and at times takes nearly three times
  // as long, so a processor must be measured before it is added.
  if (scope.b.target.cpu != "znver5")
    return;
  DenseSet<const Buffer *> touched;
  int64_t total = 0;
  for (const KernelRead &read : kernel.reads)
    if (touched.insert(scope.plan.placeOf(read.value)).second)
      total += bytesOf(last, read.value);
  SmallVector<Value> written;
  for (const Member &store : last.stores) {
    const Buffer *buffer = scope.plan.placeOf(store.value);
    if (buffer->kind != Buffer::Kind::Row && !touched.contains(buffer)) {
      written.push_back(store.value);
      total += bytesOf(last, store.value);
    }
  }
  // A cache starts to lose lines well before it is full.
  if (total < kLastCacheBytes * 3 / 4)
    return;
  for (Value tensor : written) {
    const Buffer *buffer = scope.plan.placeOf(tensor);
    // The next kernel would find part of a smaller intermediate still in the cache, and the caller
    // all of a small result.
    int64_t fewest = buffer->kind == Buffer::Kind::Result ? kLastCacheBytes / 8 : kLastCacheBytes;
    if (bytesOf(last, tensor) >= fewest &&
        writesWholeLines(scope.b.target, last, getElementTypeOrSelf(tensor)))
      scope.streamed.insert(buffer);
  }
}

void finishStreams(KernelScope &scope) {
  if (!scope.streamed.empty())
    scope.b.CreateIntrinsic(llvm::Intrinsic::x86_sse_sfence, {});
}

} // namespace kina::cpu
