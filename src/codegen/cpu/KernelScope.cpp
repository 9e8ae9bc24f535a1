#include "codegen/cpu/KernelScope.h"

#include "plan/RowPrograms.h"

#include "llvm/IR/Module.h"

namespace kina::cpu {

llvm::FunctionType *kernelType(llvm::LLVMContext &context) {
  llvm::Type *pointer = llvm::PointerType::getUnqual(context),
             *size = llvm::Type::getInt64Ty(context);
  return llvm::FunctionType::get(llvm::Type::getVoidTy(context), {pointer, size, size, pointer},
                                 false);
}

KernelScope::KernelScope(llvm::Function *function, Scope &host, const Kernel &kernel)
    : Scope(function, host.b.target, host.plan), host(host), kernel(kernel), function(function) {
  sharedRank = kernel.sharedRank;
  for (const Stage &stage : kernel.stages)
    for (const Member &store : stage.stores)
      written.insert(plan.placeOf(store.value));
}

Reg KernelScope::scratch(int64_t bytes) {
  int64_t start = kernel.rowBytes * bufferedRows;
  scratchBytes = std::max(scratchBytes, start + bytes);
  return b.advance(function->getArg(kScratchArgument), b.size(start));
}

Reg KernelScope::address(const Buffer *buffer) {
  if (Reg known = addresses.lookup(buffer))
    return known;
  if (buffer->kind != Buffer::Kind::Row)
    return addresses[buffer] = capture(host.address(buffer));
  // A row of one element becomes a register, which later stages need not load again.
  for (const Stage &stage : kernel.stages) {
    for (const Member &store : stage.stores) {
      Type element = getElementTypeOrSelf(store.value);
      if (!firstRow && plan.placeOf(store.value) == buffer &&
          rankOf(store.value) == kernel.sharedRank && (element.isF32() || element.isF64()))
        return addresses[buffer] = b.variable(b.registerType(element));
    }
  }
  scratchBytes = std::max(scratchBytes, kernel.rowBytes * bufferedRows);
  return addresses[buffer] = llvm::IRBuilder<>(b.entryEnd())
                                 .CreatePtrAdd(function->getArg(kScratchArgument),
                                               b.size(buffer->place * bufferedRows));
}

void KernelScope::forEachTask(ArrayRef<Reg> hostExtents, function_ref<void(ArrayRef<Reg>)> body) {
  Reg earlier = taskCount, own = host.b.product(hostExtents);
  taskCount = earlier ? host.b.add(earlier, own) : own;
  auto extents = llvm::map_to_vector(hostExtents, [&](Reg extent) { return capture(extent); });
  Reg begin = function->getArg(kBeginArgument), end = function->getArg(kEndArgument);
  bool isAlone = !areSideBySide(kernel);
  if (!isAlone) {
    Reg first = earlier ? capture(earlier) : b.size(0);
    begin = b.CreateBinaryIntrinsic(llvm::Intrinsic::smax, b.CreateSub(begin, first), b.size(0));
    end = b.minimum(b.CreateSub(end, first), capture(own));
  }
  Reg count = isAlone && knownValue(own) == 1 ? own : b.CreateSub(end, begin);
  b.repeat(count, [&](Reg task) { body(b.delinearize(b.add(begin, task), extents)); });
}

int64_t chooseWidth(const CpuTarget &target, const Stage &stage, int64_t cost) {
  int64_t bytes = 4, storedVectors = 0;
  for (const Member &member : stage.members) {
    // The parts of complex numbers have a vector each.
    Type element = getElementTypeOrSelf(member.value);
    bytes = std::max(bytes, elementBytes(element) / (isa<ComplexType>(element) ? 2 : 1));
  }
  for (const Member &store : stage.stores)
    storedVectors += isa<ComplexType>(getElementTypeOrSelf(store.value)) ? 2 : 1;
  // Several vectors at once hide a body's chain of latencies; a long body, or one with many
  // results, would run out of registers.
  constexpr int64_t kShortBody = 48, kMediumBody = 128;
  int64_t copies = cost <= kShortBody ? 4 : cost <= kMediumBody ? 2 : 1;
  while (copies > 1 && 2 * copies * storedVectors > target.vectorRegisters)
    copies /= 2;
  return target.lanes(bytes) * copies;
}

} // namespace kina::cpu
