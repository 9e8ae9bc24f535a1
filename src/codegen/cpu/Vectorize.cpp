// Runs a formula of `codegen/kernel`, which is written for one element, on every lane of a vector.
// Such a formula selects where it would branch, so each instruction becomes the same one on
// vectors. That is how a CPU shares its maths functions with the GPUs.
//
//   before:  y = x < 0 ? -x : x, on f32
//   after:   y = select(fcmp(x, 0), fneg(x), x), on <8 x float>
//
// `OrLibm` and `When` do branch, to code that runs only if some lane needs it.

#include "codegen/cpu/Vectorize.h"

#include "codegen/lower/LlvmArithmetic.h"

namespace kina::cpu {

using kernel::Instruction, kernel::Opcode;

Reg callLibm(CodeBuilder &b, StringRef name, ArrayRef<Reg> operands) {
  llvm::Type *scalar = operands[0]->getType()->getScalarType();
  std::string symbol = name.str() + (scalar->isFloatTy() ? "f" : "");
  if (widthOf(operands[0]) == 1)
    return b.callExternal(symbol, scalar, operands);
  auto arrays =
      llvm::map_to_vector(operands, [&](Reg operand) { return b.variableHolding(operand); });
  b.repeat(b.size(widthOf(operands[0])), [&](Reg lane) {
    SmallVector<Reg> arguments;
    for (Variable array : arrays)
      arguments.push_back(b.CreateLoad(scalar, b.CreateGEP(scalar, array, lane)));
    Reg result = b.callExternal(symbol, scalar, arguments);
    b.CreateStore(result, b.CreateGEP(scalar, arrays[0], lane));
  });
  return b.get(arrays[0]);
}

namespace {

class Vectorizer {
public:
  Vectorizer(CodeBuilder &b, int64_t lanes) : b(b), lanes(lanes) {}

  Reg valueOf(const Instruction *instruction) {
    Reg &value = values[instruction];
    if (!value && instruction->opcode == Opcode::Variable)
      value = b.variable(b.registerType(instruction->type, lanes));
    else if (!value)
      value = lowerArithmetic(b, *instruction, {}, lanes);
    return value;
  }

  void emit(ArrayRef<Instruction *> body) {
    for (const Instruction *each : body) {
      Reg made = emit(*each, llvm::map_to_vector<3>(each->operands, [&](Instruction *operand) {
        return valueOf(operand);
      }));
      values[each] = made;
    }
  }

  DenseMap<const Instruction *, Reg> values;

private:
  Reg emit(const Instruction &each, ArrayRef<Reg> x) {
    switch (each.opcode) {
    case Opcode::OrLibm:
      return patch(x[0], x[1], cast<StringAttr>(each.attribute), x.drop_front(2));
    case Opcode::MultiplyAdd:
      return each.number ? lowerArithmetic(b, each, x, lanes) : b.multiplyAdd(x[0], x[1], x[2]);
    case Opcode::Get:
      return b.get(cast<llvm::AllocaInst>(x[0]));
    case Opcode::Set:
      return b.CreateStore(x[1], x[0]);
    case Opcode::When:
      // Every lane runs the body if any needs to.
      b.branch(inAnyLane(x[0]), [&] { emit(each.body); });
      return nullptr;
    case Opcode::Repeat:
      b.repeat(b.size(cast<IntegerAttr>(each.operands[1]->attribute).getInt()), [&](Reg step) {
        b.CreateStore(b.splat(b.CreateTrunc(step, b.getInt32Ty()), lanes), x[0]);
        emit(each.body);
      });
      return nullptr;
    case Opcode::Min:
    case Opcode::Max:
      if (isa<FloatType>(each.type) && !b.target.hasIeeeMaximum &&
          llvm::none_of(x, llvm::IsaPred<llvm::Constant>))
        return extremum(x[0], x[1], each.opcode == Opcode::Max);
      [[fallthrough]];
    default:
      return lowerArithmetic(b, each, x, lanes);
    }
  }

  Reg inAnyLane(Reg holds) { return lanes == 1 ? holds : b.CreateOrReduce(holds); }

  /// Replaces the rare lanes that `value` has wrong by libm's results.
  Reg patch(Reg value, Reg isWrong, StringRef name, ArrayRef<Reg> operands) {
    Variable result = b.variableHolding(value);
    b.branch(inAnyLane(isWrong),
             [&] { b.set(result, b.CreateSelect(isWrong, callLibm(b, name, operands), value)); });
    return b.get(result);
  }

  /// x86's maximum gives its second operand for equal zeros and for NaN, so the two orders are
  /// merged bit by bit. That has a third of the latency of LLVM's blends.
  Reg extremum(Reg x, Reg y, bool isMaximum) {
    llvm::Type *floats = x->getType(),
               *words = floats->getWithNewType(b.getIntNTy(floats->getScalarSizeInBits()));
    auto pick = [&](Reg first, Reg second) {
      Reg isFirst = isMaximum ? b.CreateFCmpOGT(first, second) : b.CreateFCmpOLT(first, second);
      return b.CreateBitCast(b.CreateSelect(isFirst, first, second), words);
    };
    Reg one = pick(x, y), other = pick(y, x);
    if (!isMaximum)
      return b.CreateBitCast(b.CreateOr(one, other), floats);
    Reg nan = b.CreateSExt(b.CreateFCmpUNO(x, y), words);
    return b.CreateBitCast(b.CreateOr(b.CreateAnd(one, other), nan), floats);
  }

  CodeBuilder &b;
  int64_t lanes;
};

} // namespace

SmallVector<Reg, 2>
vectorize(CodeBuilder &b, MLIRContext *context, ArrayRef<Reg> operands,
          function_ref<kernel::Regs(kernel::Code &, ArrayRef<kernel::Reg>)> formula) {
  kernel::Code code(context, b.target);
  Vectorizer vectorizer(b, widthOf(operands[0]));
  kernel::Regs parameters;
  for (Reg operand : operands) {
    llvm::Type *scalar = operand->getType()->getScalarType();
    parameters.push_back(code.newParameter(
        scalar->isIntegerTy() ? Type(code.types.getIntegerType(scalar->getIntegerBitWidth()))
        : scalar->isFloatTy() ? code.types.getF32Type()
                              : code.types.getF64Type()));
    vectorizer.values[parameters.back().source()] = operand;
  }
  kernel::Regs results = formula(code, parameters);
  vectorizer.emit(code.finish(results));
  return llvm::map_to_vector<2>(
      results, [&](kernel::Reg result) { return vectorizer.valueOf(result.source()); });
}

} // namespace kina::cpu
