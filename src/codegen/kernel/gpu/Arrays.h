// Arrays of tensor elements, in buffers and in a workgroup's shared memory.
#pragma once

#include "codegen/kernel/gpu/Index.h"

namespace kina::gpu {

/// The fewest neighbouring elements that are moved as one, and the most bytes.
constexpr int64_t kQuad = 4, kWidestAccess = 16;

class Array {
public:
  static Array inBuffer(ShaderCode &code, unsigned binding, Type element, bool isConstant);
  /// With `hasQuads`, four elements can be moved as one.
  static Array inSharedMemory(ShaderCode &code, Type element, int64_t count, bool hasQuads = false);
  static int64_t sharedBytesFor(Type element, int64_t count);

  /// An element that is one of `lanes` neighbours. If its place in an aligned run of them is known,
  /// it comes from one load of that whole run.
  Reg load(const Index &offset, int64_t lanes = 1) const;
  /// Offsets that make up an aligned run share one store.
  void store(ArrayRef<Index> offsets, ArrayRef<Reg> values) const;
  /// For shared memory with quads.
  void storeLane(const Index &quad, const Index &lane, Reg value) const;
  /// To run number `run` of those with `length` elements.
  Reg pointerToRun(const Index &run, int64_t length) const;

  Type element;
  unsigned binding = 0;
  bool isConstant = false;

private:
  Array(ShaderCode &code, Type element) : element(element), code(&code) {}

  /// The type of one element in memory.
  Type cellType() const;
  int64_t elementsPerWord() const;
  Reg pointerToCell(const Index &offset) const;
  Reg fromCell(Reg cell) const;
  int64_t lengthOfRun(ArrayRef<Index> offsets) const;

  ShaderCode *code;
  Reg shared;
  int64_t longestRun = 1;
};

/// The words that hold these elements in a buffer.
Regs packWords(Type element, ArrayRef<Reg> values);

} // namespace kina::gpu
