#include "codegen/cpu/Library.h"

#include "codegen/cpu/KernelScope.h"

#include "llvm/IR/StructuralHash.h"
#include "llvm/Transforms/Utils/FunctionComparator.h"

namespace kina::cpu {

llvm::Function *Library::newKernel(StringRef name) {
  // Hidden rather than internal, since kernels are compiled into several objects.
  llvm::Function *kernel = llvm::Function::Create(
      kernelType(module.getContext()), llvm::Function::ExternalLinkage, "kina." + name, module);
  kernel->setVisibility(llvm::Function::HiddenVisibility);
  return kernel;
}

llvm::Function *Library::finishKernel(llvm::Function *kernel) {
  SmallVector<llvm::Function *, 1> &alike = kernelsByHash[llvm::StructuralHash(*kernel)];
  llvm::GlobalNumberState numbers;
  for (llvm::Function *earlier : alike) {
    if (llvm::FunctionComparator(earlier, kernel, &numbers).compare() == 0) {
      numbers.clear();
      kernel->eraseFromParent();
      return earlier;
    }
  }
  alike.push_back(kernel);
  kernels.push_back(kernel);
  return kernel;
}

llvm::Function *Library::copyKernel() {
  if (copier)
    return copier;
  copier = newKernel("copy");
  CodeBuilder b(copier, target);
  auto captured = [&](llvm::Type *type, int64_t slot) {
    return b.CreateLoad(type, b.advance(copier->getArg(0), b.size(8 * slot)));
  };
  Reg to = captured(b.getPtrTy(), 0), from = captured(b.getPtrTy(), 1),
      bytes = captured(b.getInt64Ty(), 2);
  Reg begin = b.multiply(copier->getArg(1), b.size(kCopyPartBytes));
  Reg length =
      b.CreateSub(b.minimum(b.multiply(copier->getArg(2), b.size(kCopyPartBytes)), bytes), begin);
  to = b.advance(to, begin);
  b.CreateMemCpy(to, llvm::Align(1), b.advance(from, begin), llvm::Align(1), length);
  b.CreateRetVoid();
  return copier;
}

llvm::Constant *Library::global(llvm::Constant *value) {
  return new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true,
                                  llvm::GlobalValue::PrivateLinkage, value);
}

llvm::Constant *Library::literal(DenseElementsAttr data) {
  llvm::Constant *&known = literals[data];
  if (known)
    return known;
  ArrayRef<char> bytes = data.getRawData();
  SmallVector<char> unpacked;
  if (auto integer = dyn_cast<IntegerType>(data.getElementType());
      integer && integer.getWidth() < 8) {
    for (const APInt &value : data.getValues<APInt>())
      unpacked.push_back(char(value.getZExtValue()));
    bytes = unpacked;
  }
  known = global(llvm::ConstantDataArray::getString(module.getContext(),
                                                    StringRef(bytes.data(), bytes.size()),
                                                    /*AddNull=*/false));
  cast<llvm::GlobalVariable>(known)->setAlignment(llvm::Align(64));
  return known;
}

llvm::Constant *Library::text(StringRef characters) {
  return global(llvm::ConstantDataArray::getString(module.getContext(), characters));
}

llvm::Constant *Library::array(ArrayRef<llvm::Constant *> items) {
  if (items.empty())
    return llvm::ConstantPointerNull::get(llvm::PointerType::getUnqual(module.getContext()));
  return global(
      llvm::ConstantArray::get(llvm::ArrayType::get(items[0]->getType(), items.size()), items));
}

// The structs below follow kina/abi.h and kina/generated.h field by field.

llvm::Constant *Library::describe(ArrayRef<Parameter> parameters) {
  llvm::IRBuilder<> b(module.getContext());
  SmallVector<llvm::Constant *> described;
  for (const Parameter &parameter : parameters) {
    SmallVector<llvm::Constant *> sizes;
    for (int64_t size : parameter.type.sizes)
      sizes.push_back(b.getInt64(size));
    described.push_back(llvm::ConstantStruct::getAnon(
        {text(parameter.name), array(sizes), b.getInt32(sizes.size()),
         b.getInt32(parameter.type.element), b.getInt32(parameter.isConstant),
         b.getInt32(parameter.donatedTo.value_or(-1))}));
  }
  return array(described);
}

void Library::describe(ArrayRef<EntryCode> entries) {
  llvm::IRBuilder<> b(module.getContext());
  SmallVector<llvm::Constant *> interfaces, codes, kernelProfiles;
  for (const EntryCode &entry : entries) {
    const Signature &signature = *entry.signature;
    interfaces.push_back(llvm::ConstantStruct::getAnon(
        {text(signature.name), describe(signature.arguments), describe(signature.results),
         b.getInt32(signature.arguments.size()), b.getInt32(signature.results.size())}));
    llvm::Constant *initialize = entry.initialize ? entry.initialize : array({});
    codes.push_back(
        llvm::ConstantStruct::getAnon({initialize, entry.run, b.getInt64(entry.constantBytes)}));
  }
  for (const KernelProfile &profile : profiles)
    kernelProfiles.push_back(llvm::ConstantStruct::getAnon(
        {text(profile.description), text(profile.location), b.getInt64(profile.flops),
         b.getInt64(profile.bytes), b.getInt64(0), b.getInt64(0)}));

  auto *program = cast<llvm::GlobalVariable>(global(llvm::ConstantStruct::getAnon(
      {array(interfaces), array(codes), array(kernelProfiles), b.getInt64(entries.size()),
       b.getInt64(profiles.size()), b.getInt64(slotCount), b.getInt64(arenaBytes),
       b.getInt64(scratchBytes)})));
  program->setName("kina_rt_program");
  program->setLinkage(llvm::GlobalValue::ExternalLinkage);
  program->setVisibility(llvm::GlobalValue::HiddenVisibility);
}

} // namespace kina::cpu
