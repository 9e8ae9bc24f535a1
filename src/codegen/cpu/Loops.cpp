#include "codegen/cpu/Loops.h"

namespace kina::cpu {

SmallVector<int64_t, 3> vectorWidths(const CodeBuilder &b, Reg size, int64_t width) {
  SmallVector<int64_t, 3> widths;
  if (std::optional<int64_t> known = knownValue(size)) {
    if (*known >= width)
      widths.push_back(width);
    if (*known % width != 0)
      widths.push_back(*known % width);
    return widths;
  }
  int64_t native = b.target.lanes(4);
  widths.push_back(width);
  if (width > native && width % native == 0)
    widths.push_back(native);
  if (width > 1)
    widths.push_back(1);
  return widths;
}

static void forEachStep(CodeBuilder &b, Reg size, int64_t width, Chunk chunk,
                        ArrayRef<int64_t> widths, function_ref<void(const Index &, int64_t)> body) {
  std::optional<int64_t> known = knownValue(size);
  Reg whole = b.divide(size, width), count = whole, isLastChunk = b.getTrue();
  Index start;
  if (chunk.index) {
    start = Index::of(chunk.index) * (chunk.steps * width);
    Reg left = b.CreateSub(whole, b.multiply(chunk.index, b.size(chunk.steps)));
    bool isEven = known && *known % (chunk.steps * width) == 0;
    count = isEven ? b.size(chunk.steps) : b.minimum(left, b.size(chunk.steps));
    isLastChunk = isEven ? b.getFalse() : b.CreateICmpSLT(left, b.size(chunk.steps));
  }
  if (llvm::is_contained(widths, width))
    b.repeat(count, [&](Reg step) { body(start.plus(b, Index::of(step) * width), width); });
  if (widths.empty() || widths.back() == width)
    return;

  b.branch(isLastChunk, [&] {
    Index done = Index::of(whole) * width;
    for (int64_t narrow : widths.drop_front(widths.front() == width)) {
      Reg steps = b.divide(b.CreateSub(size, done.value(b, 1)), narrow);
      b.repeat(steps, [&](Reg step) { body(done.plus(b, Index::of(step) * narrow), narrow); });
      done = done.plus(b, Index::of(steps) * narrow);
    }
  });
}

void forEachVector(CodeBuilder &b, Reg size, int64_t width, Chunk chunk,
                   function_ref<void(const Index &, int64_t)> body) {
  forEachStep(b, size, width, chunk, vectorWidths(b, size, width), body);
}

void forEachUnrolled(CodeBuilder &b, Reg size, int64_t factor, Chunk chunk,
                     function_ref<void(const Index &)> body) {
  SmallVector<int64_t, 3> factors = vectorWidths(b, size, factor);
  if (!knownValue(size) && factors.size() == 3)
    factors.erase(factors.begin() + 1);
  forEachStep(b, size, factor, chunk, factors, [&](const Index &first, int64_t copies) {
    for (int64_t copy = 0; copy < copies; ++copy)
      body(first.plus(b, copy));
  });
}

void forEachPoint(CodeBuilder &b, ArrayRef<int64_t> dims, ArrayRef<Reg> sizes, Indices &point,
                  function_ref<void()> body) {
  if (dims.empty())
    return body();
  b.repeat(sizes[dims.front()], [&](Reg index) {
    point[dims.front()] = Index::of(index);
    forEachPoint(b, dims.drop_front(), sizes, point, body);
  });
}

} // namespace kina::cpu
