// Makes ops of MLIR's SPIR-V dialect by name, because its header of op classes takes longer to
// compile than all the emitters.
#pragma once

#include "codegen/kernel/gpu/ShaderCode.h"

#include "mlir/Dialect/SPIRV/IR/SPIRVAttributes.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVTypes.h"

namespace kina::gpu {

class SpirvBuilder : public OpBuilder {
public:
  using OpBuilder::OpBuilder;

  Operation *add(const Twine &name, Type type = {}, ValueRange operands = {},
                 ArrayRef<NamedAttribute> attributes = {}, BlockRange successors = {}) {
    OperationState state(getUnknownLoc(), ("spirv." + name).str());
    assert(state.name.isRegistered() && "the SPIR-V dialect has no such op");
    if (type)
      state.addTypes(type);
    state.addOperands(operands);
    state.addAttributes(attributes);
    state.addSuccessors(successors);
    return create(state);
  }

  Value value(const Twine &name, Type type, ValueRange operands,
              ArrayRef<NamedAttribute> attributes = {}) {
    return add(name, type, operands, attributes)->getResult(0);
  }

  Value constant(TypedAttr number) {
    return value("Constant", number.getType(), {}, NamedAttribute("value", number));
  }

  Value component(Value composite, int64_t position) {
    return value("CompositeExtract", getElementTypeOrSelf(composite), composite,
                 NamedAttribute("indices", getI32ArrayAttr(int32_t(position))));
  }

  /// An op with one region of empty blocks.
  Region &addWithBlocks(StringRef name, NamedAttribute control, unsigned blockCount) {
    OperationState state(getUnknownLoc(), ("spirv." + name).str());
    state.addAttributes(control);
    state.addRegion();
    Region &region = create(state)->getRegion(0);
    for (unsigned block = 0; block < blockCount; ++block)
      region.emplaceBlock();
    return region;
  }
};

/// An instruction that only computes from its operands.
Value lowerArithmetic(SpirvBuilder &b, const Instruction &instruction, ArrayRef<Value> operands);

/// Whether lavapipe may compute `user` wrongly if it sees where this operand comes from.
bool misleadsLavapipe(const Instruction &user, const Instruction &operand);

/// Adds the entry point, and declares what the ops of `function` need of a device.
void declareRequirements(Operation *function, int64_t groupSize);

} // namespace kina::gpu
