#include "codegen/cpu/CodeBuilder.h"

#include "llvm/IR/InlineAsm.h"

#include "llvm/IR/Module.h"

namespace kina::cpu {

std::optional<int64_t> knownValue(Reg value) {
  auto *constant = dyn_cast<llvm::ConstantInt>(value);
  return constant ? std::optional(constant->getSExtValue()) : std::nullopt;
}

int64_t widthOf(Reg value) {
  llvm::Type *type = value->getType();
  auto *vector =
      dyn_cast<llvm::FixedVectorType>(type->isStructTy() ? type->getStructElementType(0) : type);
  return vector ? vector->getNumElements() : 1;
}

CodeBuilder::CodeBuilder(llvm::Function *function, const CpuTarget &target)
    : IRBuilder(function->getContext()), target(target),
      entry(llvm::BasicBlock::Create(function->getContext(), "", function)) {
  function->addFnAttr(llvm::Attribute::NoUnwind);
  function->addFnAttr(llvm::Attribute::NoInline);
  // Without this, LLVM halves 512-bit vectors on processors that it thinks prefer 256.
  function->addFnAttr("min-legal-vector-width", std::to_string(8 * target.vectorBytes));
  SetInsertPoint(entry);
  llvm::BasicBlock *body = newBlock();
  CreateBr(body);
  SetInsertPoint(body);
}

llvm::Type *CodeBuilder::registerType(Type element, int64_t width) {
  if (auto complex = dyn_cast<ComplexType>(element)) {
    llvm::Type *part = registerType(complex.getElementType(), width);
    return llvm::StructType::get(part, part);
  }
  llvm::Type *scalar = nullptr;
  if (element.isF32())
    scalar = getFloatTy();
  else if (element.isF64())
    scalar = getDoubleTy();
  else
    scalar = getIntNTy(element.isIndex() ? 64 : element.getIntOrFloatBitWidth());
  return width == 1 ? scalar : llvm::FixedVectorType::get(scalar, width);
}

llvm::Type *CodeBuilder::typeLike(llvm::Type *scalar, Reg like) {
  return like->getType()->getWithNewType(scalar);
}

Reg CodeBuilder::constant(Attribute value, Type type) {
  if (auto parts = dyn_cast<ArrayAttr>(value)) {
    Type part = cast<ComplexType>(type).getElementType();
    return makeComplex(constant(parts[0], part), constant(parts[1], part));
  }
  auto real = dyn_cast<FloatAttr>(value);
  Reg bits = getInt(real ? real.getValue().bitcastToAPInt() : cast<IntegerAttr>(value).getValue());
  return CreateBitCast(bits, registerType(type));
}

Reg CodeBuilder::splat(Reg value, int64_t width) {
  if (widthOf(value) == width)
    return value;
  assert(widthOf(value) == 1 && "vectors of different widths meet");
  if (!value->getType()->isStructTy())
    return CreateVectorSplat(width, value);
  Reg real = splat(CreateExtractValue(value, 0), width);
  return makeComplex(real, CreateExtractValue(value, 1));
}

Reg CodeBuilder::lanes(Reg vector, int64_t first, int64_t count) {
  int64_t width = widthOf(vector);
  if (width == 1)
    return splat(vector, count);
  if (count == 1)
    return CreateExtractElement(vector, first);
  if (first == 0 && count == width)
    return vector;
  SmallVector<int> mask;
  for (int64_t lane = first; lane < first + count; ++lane)
    mask.push_back(lane < width ? int(lane) : llvm::PoisonMaskElem);
  return CreateShuffleVector(vector, mask);
}

Reg CodeBuilder::makeComplex(Reg real, Reg imaginary) {
  int64_t width = std::max(widthOf(real), widthOf(imaginary));
  real = splat(real, width);
  Reg pair = llvm::PoisonValue::get(llvm::StructType::get(real->getType(), real->getType()));
  pair = CreateInsertValue(pair, real, 0);
  return CreateInsertValue(pair, splat(imaginary, width), 1);
}

Reg CodeBuilder::select(Reg condition, Reg ifTrue, Reg ifFalse) {
  if (ifTrue->getType()->isStructTy()) {
    auto part = [&](unsigned which) {
      Reg chosen = CreateExtractValue(ifTrue, which);
      return select(condition, chosen, CreateExtractValue(ifFalse, which));
    };
    Reg real = part(0);
    return makeComplex(real, part(1));
  }
  int64_t width = std::max({widthOf(condition), widthOf(ifTrue), widthOf(ifFalse)});
  ifTrue = splat(ifTrue, width);
  return CreateSelect(condition, ifTrue, splat(ifFalse, width));
}

Reg CodeBuilder::multiplyAdd(Reg left, Reg right, Reg addend) {
  int64_t width = std::max({widthOf(left), widthOf(right), widthOf(addend)});
  Reg operands[] = {splat(left, width), splat(right, width), splat(addend, width)};
  return CreateIntrinsic(llvm::Intrinsic::fmuladd, operands[0]->getType(), operands);
}

Reg CodeBuilder::add(Reg left, Reg right) {
  if (knownValue(left) == 0 || knownValue(right) == 0)
    return knownValue(left) == 0 ? right : left;
  return CreateAdd(left, right);
}

Reg CodeBuilder::multiply(Reg left, Reg right) {
  if (knownValue(left) == 0 || knownValue(right) == 1)
    return left;
  if (knownValue(right) == 0 || knownValue(left) == 1)
    return right;
  return CreateMul(left, right);
}

Reg CodeBuilder::divide(Reg left, int64_t right) {
  return right == 1 ? left : CreateUDiv(left, size(right));
}

Reg CodeBuilder::divideUp(Reg left, int64_t right) {
  return divide(add(left, size(right - 1)), right);
}

Reg CodeBuilder::minimum(Reg left, Reg right) {
  return CreateSelect(CreateICmpSLT(left, right), left, right);
}

Reg CodeBuilder::product(ArrayRef<Reg> factors) {
  Reg result = size(1);
  for (Reg factor : factors)
    result = multiply(result, factor);
  return result;
}

SmallVector<Reg> CodeBuilder::delinearize(Reg position, ArrayRef<Reg> extents) {
  SmallVector<Reg> coordinates(extents.size(), size(0));
  for (size_t dim = extents.size(); dim-- > 0;) {
    // An extent of zero means that this code never runs.
    if (knownValue(extents[dim]).value_or(2) <= 1)
      continue;
    if (llvm::all_of(extents.take_front(dim), [](Reg extent) { return knownValue(extent) == 1; })) {
      coordinates[dim] = position;
      break;
    }
    coordinates[dim] = CreateURem(position, extents[dim]);
    position = CreateUDiv(position, extents[dim]);
  }
  return coordinates;
}

Reg CodeBuilder::advance(Reg pointer, Reg bytes) {
  return knownValue(bytes) == 0 ? pointer : CreatePtrAdd(pointer, bytes);
}

Variable CodeBuilder::variable(llvm::Type *type, int64_t count) {
  return IRBuilder<>(entry, entry->begin()).CreateAlloca(type, getInt32(count));
}

Variable CodeBuilder::variableHolding(Reg value) {
  Variable result = variable(value->getType());
  set(result, value);
  return result;
}

llvm::BasicBlock *CodeBuilder::newBlock() {
  llvm::BasicBlock *block = llvm::BasicBlock::Create(getContext(), "", entry->getParent());
  depths[block] = depth;
  return block;
}

void CodeBuilder::repeat(Reg count, function_ref<void(Reg)> body) {
  if (std::optional<int64_t> known = knownValue(count); known && *known <= 1) {
    if (*known == 1)
      body(size(0));
    return;
  }
  // Tested at the bottom, behind a guard, which is the form that LLVM hoists from.
  branch(CreateICmpSGT(count, size(0)), [&] {
    llvm::BasicBlock *before = GetInsertBlock();
    ++depth;
    llvm::BasicBlock *head = newBlock();
    CreateBr(head);
    SetInsertPoint(head);
    llvm::PHINode *counter = CreatePHI(getInt64Ty(), 2);
    counter->addIncoming(size(0), before);
    body(counter);
    Reg next = CreateAdd(counter, size(1), "", /*HasNUW=*/true, /*HasNSW=*/true);
    counter->addIncoming(next, GetInsertBlock());
    --depth;
    llvm::BasicBlock *after = newBlock();
    CreateCondBr(CreateICmpNE(next, count), head, after);
    SetInsertPoint(after);
  });
}

void CodeBuilder::branch(Reg condition, function_ref<void()> ifTrue, function_ref<void()> ifFalse) {
  if (std::optional<int64_t> known = knownValue(condition)) {
    if (function_ref<void()> taken = *known ? ifTrue : ifFalse)
      taken();
    return;
  }
  llvm::BasicBlock *first = newBlock(), *second = ifFalse ? newBlock() : nullptr,
                   *after = newBlock();
  CreateCondBr(condition, first, second ? second : after);
  for (auto [block, emit] : {std::pair(first, ifTrue), std::pair(second, ifFalse)}) {
    if (!block)
      continue;
    SetInsertPoint(block);
    emit();
    if (!GetInsertBlock()->getTerminator())
      CreateBr(after);
  }
  SetInsertPoint(after);
}

unsigned CodeBuilder::depthOf(Reg value) const {
  auto *instruction = dyn_cast<llvm::Instruction>(value);
  return instruction ? depths.lookup(instruction->getParent()) : 0;
}

Reg CodeBuilder::opaque(Reg value) {
  auto *type = llvm::FunctionType::get(value->getType(), value->getType(), /*isVarArg=*/false);
  llvm::CallInst *call =
      CreateCall(llvm::InlineAsm::get(type, "", "=r,0", /*hasSideEffects=*/false), value);
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  call->addFnAttr(llvm::Attribute::WillReturn);
  return call;
}

void CodeBuilder::prefetch(Reg address) {
  constexpr int kRead = 0, kSecondLevel = 2, kData = 1;
  CreateIntrinsic(llvm::Intrinsic::prefetch, getPtrTy(),
                  {address, getInt32(kRead), getInt32(kSecondLevel), getInt32(kData)});
}

Reg CodeBuilder::callExternal(StringRef name, llvm::Type *result, ArrayRef<Reg> arguments) {
  auto types = llvm::map_to_vector(arguments, [](Reg argument) { return argument->getType(); });
  auto *type = llvm::FunctionType::get(result, types, /*isVarArg=*/false);
  return CreateCall(module().getOrInsertFunction(name, type), arguments);
}

} // namespace kina::cpu
