// How the code of one dispatch reaches memory and the host's values.
#pragma once

#include "codegen/gpu/LaunchBuilder.h"

namespace kina::gpu {

class Scope {
public:
  Scope(LaunchBuilder &builder, int64_t groupSize);

  /// A scalar that is defined outside any generic.
  Reg scalar(Value value);
  Index count(Count count);
  /// A size, offset or stride that describes part of a tensor.
  Index size(OpFoldResult size);
  /// Whether `index` is below `limit`; null if that is always so.
  Reg isBelow(const Index &index, Count limit);
  /// `index`, or the last that is below `limit`.
  Index confine(const Index &index, Count limit);

  /// An element's place in row-major order.
  Index flatten(ArrayRef<Index> indices, ArrayRef<OpFoldResult> sizes);
  Reg load(Value tensor, ArrayRef<Index> indices, int64_t lanes);
  void store(Value tensor, ArrayRef<Indices> places, ArrayRef<Reg> values);
  Array temporary(unsigned number, Type element, bool isWritten);
  /// An array with a place for each invocation, shared by whatever asks with the same arguments.
  Array scratch(Type element, unsigned number);
  /// Gives each of the kernel's row buffers `rows` rows of shared memory, while `bytes` last, and
  /// the rest a temporary.
  void placeRows(int64_t rows, int64_t bytes);
  /// Waits until the workgroup can read what it has stored.
  void awaitStores() { code.barrier(/*alsoBuffers=*/hasStoredInBuffer); }

  /// The place in a buffer that `load` took a value from.
  struct Origin {
    Array array;
    Index offset;
  };
  /// Null for any other value.
  const Origin *originOf(Reg value) const;
  /// Whether anything so far has read a buffer that the kernel writes.
  bool readsWhatItWrites() const;

  LaunchBuilder &builder;
  ShaderCode code;
  Dispatch dispatch;
  /// The number of the workgroup, and of the invocation within it.
  Index group, invocation;
  /// In a row program: which of the workgroup's rows is being computed.
  Index row;
  /// Which of two sets of scratch arrays the last reduction took.
  bool usesSecondSlots = false;
  /// Asked before each load, for an element that is already in a register.
  std::function<Reg(Value tensor, ArrayRef<Index> indices)> findHeld;

private:
  Reg parameter(Value scalar, unsigned word);
  Reg readScalar(Value value, Type type, unsigned firstWord);
  unsigned bind(const Binding &wanted);
  std::pair<Array, Index> locate(Value tensor, ArrayRef<Index> indices, bool isWritten);

  DenseMap<std::pair<Value, unsigned>, Reg> parameters;
  DenseSet<const Buffer *> written;
  DenseMap<const Buffer *, Array> sharedRows;
  DenseMap<const Buffer *, unsigned> spilledRows;
  DenseMap<std::pair<Type, unsigned>, Array> scratches;
  DenseMap<const Instruction *, Origin> origins;
  bool hasStoredInBuffer = false;
};

/// Some of a loop nest's dimensions, numbered as one, in units of `lanes` neighbours along the
/// last.
struct Box {
  /// `sizes` are those of the whole nest. Takes as many of the lanes as fit evenly, from a quad up.
  Box(LaunchBuilder &builder, ArrayRef<OpFoldResult> sizes, ArrayRef<int64_t> dims,
      int64_t wantedLanes = 1);

  /// For each lane of a unit: `point`, with the box's dimensions filled in.
  SmallVector<Indices, kQuad> pointsAt(Scope &scope, const Index &unit, Indices point) const;

  SmallVector<int64_t> dims;
  SmallVector<Count> extents;
  int64_t lanes = 1;
  Count units;
  /// With a guess for dynamic sizes; at least 1.
  int64_t estimate = 1;
};

} // namespace kina::gpu
