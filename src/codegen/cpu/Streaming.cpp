#include "codegen/cpu/Streaming.h"

#include "llvm/IR/IntrinsicsX86.h"

namespace kina::cpu {

/// What the cores of one die share on most processors. The size that a system reports is often the
/// whole socket's.
constexpr int64_t kLastCacheBytes = 32 << 20;

void chooseStreamedBuffers(KernelScope &scope) {
  if (!StringRef(scope.b.target.triple).starts_with("x86_64"))
    return;
  DenseSet<const Buffer *> read;
  int64_t total = 0;
  auto bytesOf = [](const Stage &stage, Value tensor) {
    return std::min(estimateProduct(stage.domain, /*guess=*/0),
                    estimateProduct(sizesOf(tensor), /*guess=*/0)) *
           elementBytes(getElementTypeOrSelf(tensor));
  };
  for (const KernelRead &each : scope.kernel.reads)
    if (read.insert(scope.plan.placeOf(each.value)).second)
      total += estimateProduct(sizesOf(each.value), /*guess=*/0) *
               elementBytes(getElementTypeOrSelf(each.value));
  SmallVector<std::pair<const Buffer *, int64_t>> written;
  for (const Stage &stage : scope.kernel.stages) {
    for (const Member &store : stage.stores) {
      const Buffer *buffer = scope.plan.placeOf(store.value);
      if (buffer->kind == Buffer::Kind::Row || read.contains(buffer))
        continue;
      total += bytesOf(stage, store.value);
      // A later stage may read what an earlier one stores.
      if (&stage == &scope.kernel.stages.back() && stage.kind == Stage::Kind::Map)
        written.emplace_back(buffer, bytesOf(stage, store.value));
    }
  }
  // The next kernel would find part of a smaller intermediate still in the cache.
  for (auto [buffer, bytes] : written)
    if (total >= kLastCacheBytes * 3 / 4 &&
        bytes >= (buffer->kind == Buffer::Kind::Result ? kLastCacheBytes / 8 : kLastCacheBytes))
      scope.streamed.insert(buffer);
}

void finishStreams(KernelScope &scope) {
  if (!scope.streamed.empty())
    scope.b.CreateIntrinsic(llvm::Intrinsic::x86_sse_sfence, {});
}

} // namespace kina::cpu
