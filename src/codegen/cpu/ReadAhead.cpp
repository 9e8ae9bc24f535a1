#include "codegen/cpu/ReadAhead.h"

namespace kina::cpu {

/// On a Zen 3, two parts and windows up to 64 kB are nearly as fast.
constexpr int64_t kWindow = 32 << 10, kParts = 4;

ReadAhead::ReadAhead(ContractionNest &nest, Value packed) : b(nest.b) {
  AffineMap map = nest.generic.getIndexingMapsArray()[1];
  Indices first;
  for (unsigned dim = 0; dim < map.getNumResults(); ++dim) {
    int64_t loop = map.getDimPosition(dim);
    first.push_back(llvm::is_contained(nest.contraction.reductionLoops, loop) ? Index()
                                                                              : nest.loops[loop]);
  }
  panel = offsetOf(nest.scope, packed, first, 1)
              .addressIn(b, nest.scope.address(nest.scope.plan.placeOf(packed)),
                         elementBytes(getElementTypeOrSelf(packed)));
}

void ReadAhead::fetch(const Index &offset, int64_t bytes) const {
  Reg first = b.add(b.CreatePtrToInt(panel, b.getInt64Ty()), offset.value(b, 1));
  for (int64_t done = 0; done < bytes; done += kCacheLine) {
    Reg read = b.add(first, b.size(done));
    Reg part = b.CreateAnd(read, (kParts - 1) * kCacheLine);
    Reg inPart = b.CreateLShr(b.CreateAnd(read, kWindow - 1), llvm::Log2_64(kParts));
    Reg place = b.add(b.CreateShl(part, llvm::Log2_64(kWindow / kParts / kCacheLine)), inPart);
    Reg window = b.CreateAnd(read, -kWindow);
    b.prefetch(b.CreateIntToPtr(b.add(b.add(window, place), b.size(kWindow)), b.getPtrTy()));
  }
}

} // namespace kina::cpu
