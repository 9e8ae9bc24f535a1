// The code of one GPU kernel: that of any target, and what only a workgroup has.
#pragma once

#include "codegen/kernel/gpu/Shader.h"

namespace kina::gpu {

class ShaderCode : public Code {
public:
  ShaderCode(MLIRContext *context, const GpuTarget &target, int64_t groupSize)
      : Code(context, target), target(target), groupSize(groupSize) {
    shader.groupSize = groupSize;
  }

  Reg input(Input which) { return declare(Opcode::Input, types.getI32Type(), int64_t(which)); }
  Reg tileMap(unsigned number) { return declare(Opcode::TileMap, types.getI64Type(), number); }
  /// A buffer, seen as an array of `cell`.
  Reg buffer(unsigned binding, Type cell) { return declare(Opcode::Buffer, cell, binding); }
  Reg newSharedArray(Type cell, int64_t count, int64_t alignment = 16);
  /// Lets later shared arrays lie over all earlier ones. Needs `GpuTarget::overlaysSharedArrays`.
  void overlaySharedArrays() { nextSharedByte = 0; }

  /// Waits for the workgroup, and makes its writes to shared memory visible. All must get here.
  void barrier(bool alsoBuffers = false) { append(Opcode::Barrier, {}, {}, alsoBuffers); }
  /// Joins a subgroup's values with an opcode such as `Add`. Each invocation gets the total.
  Reg reduceSubgroup(Opcode join, Reg operand) {
    return append(Opcode::ReduceSubgroup, operand.type(), operand, int64_t(join));
  }
  Reg isFirstInSubgroup() { return append(Opcode::IsFirstInSubgroup, types.getI1Type(), {}); }
  /// What the invocation whose number differs by `bits` has. The whole subgroup must get here.
  Reg exchange(Reg value, int64_t bits) {
    return append(Opcode::Exchange, value.type(), value, bits);
  }

  /// Drops what is unused, also from `dispatch`, which lists the bindings and parameters so far.
  /// Gives the kernel's instructions, and fills in all of `shader` but its code.
  ArrayRef<Instruction *> finish(Dispatch &dispatch);

  const GpuTarget &target;
  int64_t groupSize;
  Shader shader;

private:
  void placeParameters(Dispatch &dispatch);

  int64_t nextSharedByte = 0;
};

/// A finished kernel.
struct KernelCode {
  MLIRContext *context;
  ArrayRef<Instruction *> body;
  /// Its bindings, parameters and tile maps are those that the instructions number.
  const Dispatch &dispatch;
  /// Complete but for its code.
  const Shader &shader;
  /// Whether invocations read what others have written to buffers.
  bool sharesBuffers;
};

} // namespace kina::gpu
