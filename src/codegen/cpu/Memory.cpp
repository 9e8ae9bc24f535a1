#include "codegen/cpu/Memory.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/Analysis/VectorUtils.h"

namespace kina::cpu {

Index offsetOf(Scope &scope, Value tensor, ArrayRef<Index> indices, int64_t width) {
  CodeBuilder &b = scope.b;
  PanelsAttr panels = panelsOf(tensor);
  const Buffer *buffer = scope.plan.placeOf(tensor);
  bool isRow = buffer->kind == Buffer::Kind::Row;
  int64_t first = isRow ? scope.sharedRank - scope.firstRow.has_value() : 0;
  Index offset;
  Reg stride = b.size(panels ? panels.getWidth() : 1);
  for (int64_t dim = int64_t(indices.size()) - 1; dim >= first; --dim) {
    Index index = indices[dim];
    if (isRow && dim < scope.sharedRank) {
      index = index.plus(b, *scope.firstRow * -1);
      stride = b.size(buffer->bytes / elementBytes(getElementTypeOrSelf(tensor)));
    }
    int64_t divisor = panels && panels.getDim() == dim ? panels.getWidth() : 1;
    auto [panel, withinPanel] = index.divide(b, divisor, width);
    offset = offset.plus(b, withinPanel).plus(b, panel.times(b, stride, width));
    if (dim > first)
      stride = b.multiply(stride, b.divideUp(scope.size(sizeOf(tensor, dim)), divisor));
  }
  return offset;
}

/// Integers narrower than their bytes are stored zero-extended.
static llvm::Type *memoryType(CodeBuilder &b, Type element, int64_t width) {
  if (isa<IntegerType>(element))
    element = IntegerType::get(element.getContext(), 8 * elementBytes(element));
  return b.registerType(element, width);
}

/// Each lane's distance from the first, if those are fixed and one vector holds them all.
static SmallVector<int> nearbyLanes(CodeBuilder &b, const Index &offset, int64_t width) {
  SmallVector<int> distances;
  Index back = offset.lane(b, 0) * -1;
  for (int64_t lane = 0; lane < width; ++lane) {
    int64_t distance = offset.lane(b, lane).plus(b, back).known().value_or(-1);
    if (distance < 0 || distance >= width)
      return {};
    distances.push_back(int(distance));
  }
  return distances;
}

Reg interleave(CodeBuilder &b, Reg complex) {
  // `CreateExtractValue` would hide where the parts come from.
  auto part = [&](unsigned which) -> Reg {
    Reg known = llvm::FindInsertedValue(complex, which);
    return known ? known : b.CreateExtractValue(complex, which);
  };
  Reg real = part(0), imaginary = part(1);
  int64_t width = widthOf(real);
  if (width == 1)
    return b.CreateInsertElement(b.splat(real, 2), imaginary, 1);
  auto wholeOf = [&](Reg half, unsigned which) -> Reg {
    auto *shuffle = dyn_cast<llvm::ShuffleVectorInst>(half);
    return shuffle && widthOf(shuffle->getOperand(0)) == 2 * width &&
                   llvm::equal(shuffle->getShuffleMask(), llvm::createStrideMask(which, 2, width))
               ? shuffle->getOperand(0)
               : nullptr;
  };
  if (Reg whole = wholeOf(real, 0); whole && whole == wholeOf(imaginary, 1))
    return whole;
  return b.CreateShuffleVector(real, imaginary, llvm::createInterleaveMask(width, 2));
}

Reg deinterleave(CodeBuilder &b, Reg parts) {
  int64_t width = widthOf(parts) / 2;
  auto part = [&](unsigned which) {
    return width == 1 ? b.CreateExtractElement(parts, which)
                      : b.CreateShuffleVector(parts, llvm::createStrideMask(which, 2, width));
  };
  Reg real = part(0);
  return b.makeComplex(real, part(1));
}

static Reg loadComplex(CodeBuilder &b, Reg base, const Index &offset, Type part, int64_t width,
                       LoadKind kind) {
  auto load = [&](int64_t lane, int64_t count) {
    return loadElements(b, base, (offset.lane(b, lane) * 2).consecutive(2), part, 2 * count, kind);
  };
  if (offset.isUniform()) {
    Reg real = loadElements(b, base, offset * 2, part, 1, kind);
    return b.makeComplex(real, loadElements(b, base, (offset * 2).plus(b, 1), part, 1, kind));
  }
  if (offset.stride() == 1)
    return deinterleave(b, load(0, width));
  if (offset.stride() == -1) {
    Reg swapped = deinterleave(b, b.CreateVectorReverse(load(width - 1, width)));
    Reg real = b.CreateExtractValue(swapped, 1);
    return b.makeComplex(real, b.CreateExtractValue(swapped, 0));
  }
  auto pairs = llvm::map_to_vector(llvm::seq(width), [&](int64_t lane) { return load(lane, 1); });
  return deinterleave(b, llvm::concatenateVectors(b, pairs));
}

Reg loadElements(CodeBuilder &b, Reg base, const Index &offset, Type element, int64_t width,
                 LoadKind kind) {
  if (auto complex = dyn_cast<ComplexType>(element))
    return loadComplex(b, base, offset, complex.getElementType(), width, kind);
  int64_t bytes = elementBytes(element);
  auto load = [&](int64_t firstLane, int64_t count) -> Reg {
    Reg address = offset.lane(b, firstLane).addressIn(b, base, bytes);
    llvm::LoadInst *loaded =
        b.CreateAlignedLoad(memoryType(b, element, count), address, llvm::Align(bytes));
    loaded->setVolatile(kind == LoadKind::InOrder);
    if (kind == LoadKind::ReadOnly)
      loaded->setMetadata(llvm::LLVMContext::MD_invariant_load,
                          llvm::MDNode::get(b.getContext(), {}));
    return loaded;
  };

  Reg value = nullptr;
  std::optional<int64_t> stride = offset.stride();
  if (offset.isUniform()) {
    value = load(0, 1);
  } else if (stride == 1) {
    value = load(0, width);
  } else if (stride == -1) {
    value = b.CreateVectorReverse(load(width - 1, width));
  } else if (stride == 2 ||
             ((stride == 3 || stride == 4) && (bytes <= 2 || b.target.vectorBytes == 64))) {
    // The last load starts early, so that it ends at the last element wanted.
    int64_t span = (width - 1) * *stride + 1, inPlace = llvm::alignDown(span - 1, width);
    SmallVector<Reg> pieces;
    for (int64_t first = 0; first < span; first += width) {
      Index start = offset.lane(b, 0).plus(b, std::min(first, span - width));
      pieces.push_back(b.CreateAlignedLoad(memoryType(b, element, width),
                                           start.addressIn(b, base, bytes), llvm::Align(bytes)));
    }
    SmallVector<int> mask;
    for (int64_t at = 0; at < span; at += *stride)
      mask.push_back(at < inPlace ? at : at + inPlace + width - span);
    value = b.CreateShuffleVector(llvm::concatenateVectors(b, pieces), mask);
  } else if (SmallVector<int> lanes = nearbyLanes(b, offset, width);
             !lanes.empty() && bytes >= 4 && b.target.vectorBytes >= 32) {
    // As when each of several groups repeats one element. The mask keeps the load within the
    // tensor.
    SmallVector<llvm::Constant *> mask;
    for (int lane = 0; lane < width; ++lane)
      mask.push_back(b.getInt1(lane <= *llvm::max_element(lanes)));
    Reg span = b.CreateMaskedLoad(memoryType(b, element, width),
                                  offset.lane(b, 0).addressIn(b, base, bytes), llvm::Align(bytes),
                                  llvm::ConstantVector::get(mask));
    value = b.CreateShuffleVector(span, lanes);
  } else {
    value = llvm::PoisonValue::get(memoryType(b, element, width));
    for (int64_t lane = 0; lane < width; ++lane)
      value = b.CreateInsertElement(value, load(lane, 1), lane);
  }
  if (element.isInteger(1))
    return b.CreateIsNotNull(value);
  return isa<IntegerType>(element) ? b.CreateTrunc(value, b.registerType(element, widthOf(value)))
                                   : value;
}

void storeElements(CodeBuilder &b, Reg value, Reg base, const Index &offset, Type element,
                   int64_t width) {
  value = b.splat(value, width);
  if (auto complex = dyn_cast<ComplexType>(element)) {
    Reg parts = interleave(b, value);
    int64_t count = offset.stride() == 1 ? width : 1;
    for (int64_t lane = 0; lane < width; lane += count)
      storeElements(b, b.lanes(parts, 2 * lane, 2 * count), base,
                    (offset.lane(b, lane) * 2).consecutive(2), complex.getElementType(), 2 * count);
    return;
  }
  int64_t bytes = elementBytes(element);
  if (isa<IntegerType>(element))
    value = b.CreateZExt(value, memoryType(b, element, width));
  int64_t count = offset.stride() == 1 ? width : 1;
  for (int64_t lane = 0; lane < width; lane += count) {
    Reg address = offset.lane(b, lane).addressIn(b, base, bytes);
    b.CreateAlignedStore(b.lanes(value, lane, count), address, llvm::Align(bytes));
  }
}

static void prefetchTensor(Scope &scope, Value tensor, ArrayRef<Index> indices, int64_t width) {
  CodeBuilder &b = scope.b;
  const Buffer *buffer = scope.plan.placeOf(tensor);
  int64_t bytes = elementBytes(getElementTypeOrSelf(tensor));
  if (buffer->kind == Buffer::Kind::Row ||
      estimateProduct(sizesOf(tensor)) * bytes < b.target.l2Bytes / 2)
    return;
  Index offset = offsetOf(scope, tensor, indices, width);
  if (offset.stride() != 1 && width > 1)
    return;
  for (int64_t lane = 0; lane < width; lane += kCacheLine / bytes)
    b.prefetch(offset.lane(b, lane).addressIn(b, scope.address(buffer), bytes));
}

Reg loadTensor(Scope &scope, Value tensor, ArrayRef<Index> indices, int64_t width) {
  if (scope.onlyPrefetches) {
    prefetchTensor(scope, tensor, indices, width);
    return llvm::Constant::getNullValue(scope.b.registerType(getElementTypeOrSelf(tensor)));
  }
  const Buffer *buffer = scope.plan.placeOf(tensor);
  Reg base = scope.address(buffer);
  LoadKind kind = scope.keepsLoadOrder       ? LoadKind::InOrder
                  : scope.isReadOnly(buffer) ? LoadKind::ReadOnly
                                             : LoadKind::Plain;
  return loadElements(scope.b, base, offsetOf(scope, tensor, indices, width),
                      getElementTypeOrSelf(tensor), width, kind);
}

Reg loadClamped(Scope &scope, Value tensor, Indices indices, const ClampedIndex &last,
                int64_t width) {
  CodeBuilder &b = scope.b;
  Type element = getElementTypeOrSelf(tensor);
  Reg lanes = last.index.value(b, width), isInside = nullptr, outside = nullptr;
  auto addBound = [&](std::optional<int64_t> bound, llvm::CmpInst::Predicate meets) {
    if (!bound)
      return;
    indices.back() = *bound;
    Reg edge = b.splat(loadTensor(scope, tensor, indices, width), width);
    Reg isMet = b.CreateICmp(meets, lanes, b.splat(b.size(*bound), width));
    outside = outside ? b.CreateSelect(isMet, outside, edge) : edge;
    isInside = isInside ? b.CreateAnd(isInside, isMet) : isMet;
  };
  addBound(last.least, llvm::CmpInst::ICMP_SGE);
  addBound(last.most, llvm::CmpInst::ICMP_SLE);
  indices.back() = last.index.lane(b, 0);
  Reg address = offsetOf(scope, tensor, indices, 1)
                    .addressIn(b, scope.address(scope.plan.placeOf(tensor)), elementBytes(element));
  return b.CreateMaskedLoad(outside->getType(), address, llvm::Align(elementBytes(element)),
                            isInside, outside);
}

void storeTensor(Scope &scope, Reg value, Value tensor, ArrayRef<Index> indices, int64_t width) {
  if (scope.onlyPrefetches)
    return prefetchTensor(scope, tensor, indices, width);
  CodeBuilder &b = scope.b;
  const Buffer *buffer = scope.plan.placeOf(tensor);
  Type element = getElementTypeOrSelf(tensor);
  Reg base = scope.address(buffer);
  Index offset = offsetOf(scope, tensor, indices, width);
  auto store = [&] { storeElements(b, value, base, offset, element, width); };
  if (!scope.streamed.contains(buffer) || offset.stride() != 1 ||
      width * elementBytes(element) % kCacheLine != 0)
    return store();
  // The caller's memory, or a row of it, may start anywhere.
  Reg address = offset.lane(b, 0).addressIn(b, base, elementBytes(element));
  Reg withinLine = b.CreateAnd(b.CreatePtrToInt(address, b.getInt64Ty()), kCacheLine - 1);
  b.branch(
      b.CreateIsNull(withinLine),
      [&] {
        Reg lines = b.CreateZExtOrBitCast(b.splat(value, width), memoryType(b, element, width));
        b.CreateAlignedStore(lines, address, llvm::Align(kCacheLine))
            ->setMetadata(
                llvm::LLVMContext::MD_nontemporal,
                llvm::MDNode::get(b.getContext(), llvm::ConstantAsMetadata::get(b.getInt32(1))));
      },
      store);
}

} // namespace kina::cpu
