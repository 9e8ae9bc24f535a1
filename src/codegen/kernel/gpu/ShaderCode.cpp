#include "codegen/kernel/gpu/ShaderCode.h"

namespace kina::gpu {

Reg ShaderCode::newSharedArray(Type cell, int64_t count, int64_t alignment) {
  int64_t start = int64_t(llvm::alignTo(nextSharedByte, alignment));
  nextSharedByte = start + int64_t(llvm::alignTo(count * bytesOf(cell), 16));
  shader.sharedBytes = std::max<int64_t>(shader.sharedBytes, nextSharedByte);
  return declareNew({.opcode = Opcode::Shared, .type = cell, .number = start, .length = count});
}

namespace {

/// Bounds for one invocation.
struct Effort {
  Count instructions, loopSteps;
};

} // namespace

static Effort effortOf(ArrayRef<Instruction *> body, MLIRContext *context) {
  Effort total{getAffineConstantExpr(int64_t(body.size()), context),
               getAffineConstantExpr(0, context)};
  for (const Instruction *each : body) {
    // A product of matrices keeps a subgroup busy for about this many instructions.
    constexpr int64_t kMatrixProduct = 32;
    if (each->opcode == Opcode::MultiplyAddMatrices)
      total.instructions = total.instructions + kMatrixProduct;
    // Most cards have one unit for f64 to 64 for f32.
    constexpr int64_t kDoubleArithmetic = 64;
    if (each->type && each->type.isF64() && each->opcode < Opcode::Select)
      total.instructions = total.instructions + kDoubleArithmetic;
    if (each->body.empty())
      continue;
    Effort inner = effortOf(each->body, context);
    // The test that ends a loop counts as a step.
    if (each->bound)
      inner = {inner.instructions * each->bound, (inner.loopSteps + 1) * each->bound + 1};
    total = {total.instructions + inner.instructions, total.loopSteps + inner.loopSteps};
  }
  return total;
}

/// Numbers the parameters that are used. Too many go in a buffer of their own.
void ShaderCode::placeParameters(Dispatch &dispatch) {
  SmallVector<Parameter> all = std::exchange(dispatch.parameters, {});
  for (auto [parameter, instruction] : llvm::zip_equal(all, parameters)) {
    instruction->number = int64_t(dispatch.parameters.size());
    if (instruction->isUsed)
      dispatch.parameters.push_back(parameter);
  }
  if (int64_t(dispatch.parameters.size()) <= target.parameterWords)
    shader.parameterWords = dispatch.parameters.size();
  else
    dispatch.bindings.push_back({.kind = Binding::Kind::Parameters, .isRead = true});
}

ArrayRef<Instruction *> ShaderCode::finish(Dispatch &dispatch) {
  ArrayRef<Instruction *> body = Code::finish();
  placeParameters(dispatch);
  shader.bindingCount = dispatch.bindings.size();
  Effort effort = effortOf(body, types.getContext());
  dispatch.work = effort.instructions * groupSize;
  dispatch.loopSteps = effort.loopSteps;
  return body;
}

} // namespace kina::gpu
