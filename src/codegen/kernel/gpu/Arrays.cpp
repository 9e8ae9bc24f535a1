#include "codegen/kernel/gpu/Arrays.h"

#include "codegen/kernel/NarrowFloat.h"
#include "codegen/kernel/Scalar.h"

namespace kina::gpu {

/// A boolean has no layout in memory.
static Type storableType(Type element) {
  return element.isInteger(1) ? IntegerType::get(element.getContext(), 32) : registerType(element);
}

static Reg toStorable(Reg value) { return value.type().isInteger(1) ? select(value, 1, 0) : value; }

Array Array::inBuffer(ShaderCode &code, unsigned binding, Type element, bool isConstant) {
  Array array(code, element);
  array.binding = binding;
  array.isConstant = isConstant;
  array.longestRun = kWidestAccess / elementBytes(element);
  return array;
}

Array Array::inSharedMemory(ShaderCode &code, Type element, int64_t count, bool hasQuads) {
  Array array(code, element);
  hasQuads &= !isa<ComplexType>(element);
  array.longestRun = hasQuads ? kQuad : 1;
  Type cell = storableType(element);
  array.shared = hasQuads ? code.newSharedArray(VectorType::get(kQuad, cell),
                                                llvm::divideCeilSigned(count, kQuad))
                          : code.newSharedArray(cell, count);
  return array;
}

int64_t Array::sharedBytesFor(Type element, int64_t count) {
  return int64_t(llvm::alignTo(count, kQuad)) * bytesOf(storableType(element));
}

int64_t Array::elementsPerWord() const {
  return shared ? 1 : std::max<int64_t>(4 / elementBytes(element), 1);
}

/// A narrow element has a narrow store, which leaves its neighbours to other invocations.
Type Array::cellType() const {
  return elementsPerWord() > 1 ? code->types.getIntegerType(8 * elementBytes(element))
                               : storableType(element);
}

Reg Array::pointerToRun(const Index &run, int64_t length) const {
  if (shared)
    return code->pointerInto(shared, run.word(*code));
  Type word = storableType(element);
  int64_t words = length / elementsPerWord();
  return code->pointerInto(code->buffer(binding, words == 1 ? word : VectorType::get(words, word)),
                           run.word(*code));
}

Reg Array::pointerToCell(const Index &offset) const {
  Reg place = offset.word(*code);
  if (!shared || longestRun == 1)
    return code->pointerInto(shared ? shared : code->buffer(binding, cellType()), place);
  return code->pointerInto(shared, {place / kQuad, place % kQuad});
}

Reg Array::fromCell(Reg cell) const {
  if (element.isInteger(1))
    return ~equal(cell, 0);
  bool hasSpareBits =
      isa<IntegerType>(element) && element.getIntOrFloatBitWidth() != 8 * elementBytes(element);
  return hasSpareBits ? wrapTo(element, cell) : cell;
}

Reg Array::load(const Index &offset, int64_t lanes) const {
  int64_t perWord = elementsPerWord(), bits = 32 / perWord;
  for (int64_t length = std::min(lanes, longestRun); length >= kQuad; length /= 2) {
    auto aligned = offset.divideExactly(length);
    if (!aligned)
      continue;
    int64_t lane = aligned->second;
    Reg run = code->load(pointerToRun(aligned->first, length), isConstant);
    Reg word = length == perWord ? run : component(run, lane / perWord);
    return fromCell(perWord > 1 ? word >> lane % perWord * bits & llvm::maxUIntN(bits) : word);
  }
  Reg cell = code->load(pointerToCell(offset), isConstant);
  return fromCell(perWord > 1 ? resize(cell, 32) : cell);
}

/// Of the longest aligned run that the offsets begin with; 1 if there is none.
int64_t Array::lengthOfRun(ArrayRef<Index> offsets) const {
  for (int64_t length = std::min<int64_t>(llvm::bit_floor(offsets.size()), longestRun);
       length >= kQuad; length /= 2) {
    auto aligned = offsets[0].divideExactly(length);
    if (aligned && aligned->second == 0 && llvm::all_of(llvm::seq(length), [&](int64_t lane) {
          return offsets[lane] == offsets[0] + lane;
        }))
      return length;
  }
  return 1;
}

void Array::store(ArrayRef<Index> offsets, ArrayRef<Reg> values) const {
  for (int64_t perWord = elementsPerWord(); !offsets.empty();) {
    int64_t length = lengthOfRun(offsets);
    if (length == 1) {
      Reg value = toStorable(values[0]);
      code->store(pointerToCell(offsets[0]), perWord > 1 ? resize(value, 32 / perWord) : value);
    } else {
      Regs words = llvm::map_to_vector<4>(values.take_front(length), toStorable);
      words = shared ? words : packWords(element, words);
      code->store(pointerToRun(offsets[0].divideExactly(length)->first, length),
                  words.size() == 1 ? words[0] : vectorOf(words));
    }
    offsets = offsets.drop_front(length);
    values = values.drop_front(length);
  }
}

void Array::storeLane(const Index &quad, const Index &lane, Reg value) const {
  code->store(code->pointerInto(shared, {quad.word(*code), lane.word(*code)}), toStorable(value));
}

Regs packWords(Type element, ArrayRef<Reg> values) {
  Regs words;
  for (size_t perWord = 4 / elementBytes(element); !values.empty();
       values = values.drop_front(perWord)) {
    ArrayRef<Reg> x = values;
    words.push_back(perWord == 1   ? x[0]
                    : perWord == 2 ? joinHalves(x[0], x[1], element)
                                   : x[0] | x[1] << 8 | x[2] << 16 | x[3] << 24);
  }
  return words;
}

} // namespace kina::gpu
