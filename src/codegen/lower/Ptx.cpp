// A kernel's declarations, memory and control flow in LLVM IR, on its way to PTX. Its tile maps,
// buffers and parameters are the function's arguments, in that order, and all of its shared arrays
// are offsets into one block.
//
//   before:  When c { Store (Pointer (Buffer 1), i), x }
//   after:   br c, taken, after;  taken: p = getelementptr buffer1, i;  store x, p;  br after
//
// A variable is an `alloca`, which LLVM turns into registers, so no phi is built here. A schedule's
// own PTX, as for the matrix units, passes through as inline assembly.

#include "codegen/lower/Lower.h"
#include "codegen/lower/PtxBuilder.h"

#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Verifier.h"

namespace kina::gpu {
namespace {

namespace Intrinsic = llvm::Intrinsic;

constexpr unsigned kGlobalSpace = 1, kSharedSpace = 3;
/// What the widest swizzle of a tile needs.
constexpr llvm::Align kSharedAlignment = llvm::Align::Constant<1024>();
constexpr int64_t kTileMapBytes = 128, kTileMapAlignment = 64;

StringRef constraintFor(llvm::Type *type) {
  if (type->isFloatTy())
    return "f";
  return type->isIntegerTy(1) ? "b" : type->isIntegerTy(64) ? "l" : "r";
}

class PtxLowering {
public:
  PtxLowering(const KernelCode &kernel, const GpuTarget &target)
      : kernel(kernel), target(target), module("kina", context), prologue(context), b(context),
        tileMapCount(kernel.dispatch.tileMaps.size()) {}

  std::string run() {
    declareFunction();
    prologue.SetInsertPoint(newBlock());
    llvm::BasicBlock *first = newBlock();
    b.SetInsertPoint(first);
    lower(kernel.body);
    b.CreateRetVoid();
    prologue.CreateBr(first);
    return llvm::verifyModule(module, &llvm::errs()) ? "" : compileToPtx(module, target);
  }

private:
  llvm::Type *typeOf(const Instruction &instruction) {
    return llvmTypeOf(instruction.type, context);
  }
  llvm::BasicBlock *newBlock() { return llvm::BasicBlock::Create(context, "", function); }
  llvm::Argument *binding(int64_t number) { return function->getArg(tileMapCount + number); }

  void declareFunction() {
    const Shader &shader = kernel.shader;
    SmallVector<llvm::Type *> types(tileMapCount, b.getPtrTy());
    types.append(shader.bindingCount, b.getPtrTy(kGlobalSpace));
    types.append(shader.parameterWords, b.getInt32Ty());
    function = llvm::Function::Create(llvm::FunctionType::get(b.getVoidTy(), types, false),
                                      llvm::Function::ExternalLinkage, "kina_kernel", module);
    function->setCallingConv(llvm::CallingConv::PTX_Kernel);
    function->setConvergent();
    function->addFnAttr("nvvm.reqntid", std::to_string(shader.groupSize));
    if (shader.groupsPerCore > 0)
      function->addFnAttr("nvvm.minctasm", std::to_string(shader.groupsPerCore));
    for (llvm::Argument &map :
         llvm::make_range(function->arg_begin(), function->arg_begin() + tileMapCount))
      map.addAttrs(llvm::AttrBuilder(context)
                       .addByValAttr(llvm::ArrayType::get(b.getInt8Ty(), kTileMapBytes))
                       .addAlignmentAttr(kTileMapAlignment)
                       .addAttribute("nvvm.grid_constant"));
    // With `noalias`, LLVM would move accesses across the barriers that order them.
    for (int64_t number = 0;
         number < shader.bindingCount && !kernel.sharesBuffers && !shader.waitsForEarlier; ++number)
      binding(number)->addAttr(llvm::Attribute::NoAlias);
  }

  llvm::Value *sharedMemory() {
    if (!shared) {
      shared = new llvm::GlobalVariable(module, llvm::ArrayType::get(b.getInt8Ty(), 0), false,
                                        llvm::GlobalValue::ExternalLinkage, nullptr, "kina_shared",
                                        nullptr, llvm::GlobalValue::NotThreadLocal, kSharedSpace);
      shared->setAlignment(kSharedAlignment);
    }
    return shared;
  }

  llvm::Value *readInput(Input input) {
    auto read = [&](Intrinsic::ID id) { return prologue.CreateIntrinsic(id, {}); };
    switch (input) {
    case Input::Group:
      return read(Intrinsic::nvvm_read_ptx_sreg_ctaid_x);
    case Input::GroupRow:
      return read(Intrinsic::nvvm_read_ptx_sreg_ctaid_y);
    case Input::GroupsInRow:
      return read(Intrinsic::nvvm_read_ptx_sreg_nctaid_x);
    case Input::Invocation: {
      llvm::CallInst *number = read(Intrinsic::nvvm_read_ptx_sreg_tid_x);
      number->addRangeRetAttr({APInt(32, 0), APInt(32, kernel.shader.groupSize)});
      return number;
    }
    case Input::Subgroup:
      return prologue.CreateUDiv(readInput(Input::Invocation), b.getInt32(target.subgroupSize));
    case Input::SubgroupCount:
      return b.getInt32(llvm::divideCeil(kernel.shader.groupSize, target.subgroupSize));
    }
  }

  llvm::Value *declare(const Instruction &declaration) {
    int64_t number = declaration.number, bindingCount = kernel.shader.bindingCount;
    switch (llvm::Type *type = typeOf(declaration); declaration.opcode) {
    case Opcode::Constant:
      return lowerArithmetic(b, declaration, {});
    case Opcode::Parameter:
      if (kernel.shader.parameterWords > 0)
        return function->getArg(tileMapCount + bindingCount + number);
      return prologue.CreateLoad(
          type, prologue.CreateConstGEP1_64(type, binding(bindingCount - 1), number));
    case Opcode::Input:
      return readInput(Input(number));
    case Opcode::TileMap:
      return prologue.CreatePtrToInt(function->getArg(number), type);
    case Opcode::Buffer:
      return binding(number);
    case Opcode::Shared:
      return prologue.CreateConstGEP1_64(b.getInt8Ty(), sharedMemory(), number);
    default:
      return prologue.CreateAlloca(type);
    }
  }

  llvm::Value *valueOf(const Instruction *instruction) {
    if (instruction->isDeclaration() && !values.contains(instruction))
      values.try_emplace(instruction, declare(*instruction));
    return values.at(instruction);
  }

  /// A constant part of the position is added last, where it costs no instruction. The position is
  /// under 2^31, so the rest is then a signed word.
  llvm::Value *lowerPointer(const Instruction &pointer, ArrayRef<llvm::Value *> x) {
    llvm::Type *cell = typeOf(*pointer.operands[0]);
    llvm::Value *position = x[1];
    int64_t offset = 0;
    if (const Instruction *sum = pointer.operands[1]; sum->opcode == Opcode::Add) {
      auto *last = dyn_cast<llvm::ConstantInt>(valueOf(sum->operands[1]));
      if (last && !last->isNegative()) {
        position = valueOf(sum->operands[0]);
        offset = last->getSExtValue();
      }
    }
    llvm::Value *address = b.CreateConstGEP1_64(cell, b.CreateGEP(cell, x[0], position), offset);
    return x.size() > 2 ? b.CreateGEP(typeOf(pointer), address, x[2]) : address;
  }

  llvm::Value *lowerLoad(const Instruction &load, llvm::Value *pointer) {
    llvm::LoadInst *made =
        b.CreateAlignedLoad(typeOf(load), pointer, llvm::Align(bytesOf(load.type)));
    // An invariant load could move above the wait for the kernel that writes it.
    if (load.number && !kernel.shader.waitsForEarlier)
      made->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(context, {}));
    return made;
  }

  llvm::Value *lowerExchange(llvm::Value *value, int64_t bits) {
    // A workgroup that is smaller than a subgroup leaves its other lanes out.
    uint32_t lanes =
        llvm::maxUIntN(std::min<int64_t>(kernel.shader.groupSize, target.subgroupSize));
    Intrinsic::ID id = value->getType()->isFloatTy() ? Intrinsic::nvvm_shfl_sync_bfly_f32
                                                     : Intrinsic::nvvm_shfl_sync_bfly_i32;
    return b.CreateIntrinsic(
        id, {b.getInt32(lanes), value, b.getInt32(bits), b.getInt32(target.subgroupSize - 1)});
  }

  llvm::Value *lowerAssembly(const Instruction &assembly, ArrayRef<llvm::Value *> x) {
    SmallVector<llvm::Type *> results(assembly.length, assembly.type ? typeOf(assembly) : nullptr),
        operands;
    SmallVector<std::string> constraints;
    for (llvm::Type *result : results)
      constraints.push_back(("=" + constraintFor(result)).str());
    for (auto [position, operand] : llvm::enumerate(x)) {
      operands.push_back(operand->getType());
      bool isTied = assembly.number && position < results.size();
      constraints.push_back(isTied ? std::to_string(position)
                                   : constraintFor(operands.back()).str());
    }
    constraints.push_back("~{memory}");
    llvm::Type *result = results.empty()       ? b.getVoidTy()
                         : results.size() == 1 ? results[0]
                                               : llvm::StructType::get(context, results);
    llvm::CallInst *call =
        b.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, operands, false),
                                          cast<StringAttr>(assembly.attribute).getValue(),
                                          llvm::join(constraints, ","),
                                          /*hasSideEffects=*/true),
                     x);
    call->setConvergent();
    return call;
  }

  void lowerBranch(const Instruction &branch, llvm::Value *condition) {
    llvm::BasicBlock *taken = newBlock(), *after = newBlock();
    b.CreateCondBr(condition, taken, after);
    b.SetInsertPoint(taken);
    lower(branch.body);
    b.CreateBr(after);
    b.SetInsertPoint(after);
  }

  void lowerLoop(const Instruction &loop, llvm::Value *counter, llvm::Value *count) {
    llvm::BasicBlock *header = newBlock(), *inside = newBlock(), *after = newBlock();
    b.CreateBr(header);
    b.SetInsertPoint(header);
    llvm::Value *step = b.CreateLoad(b.getInt32Ty(), counter);
    b.CreateCondBr(b.CreateICmpULT(step, count), inside, after);
    b.SetInsertPoint(inside);
    lower(loop.body);
    b.CreateStore(b.CreateNUWAdd(step, b.getInt32(1)), counter);
    // A long loop's body is already as wide as its schedule wants.
    bool isLong = loop.body.size() > kLongestUnrolledBody;
    if (llvm::BranchInst *back = b.CreateBr(header); loop.number || isLong) {
      llvm::Metadata *hint = llvm::MDNode::get(
          context, llvm::MDString::get(context, loop.number ? "llvm.loop.unroll.full"
                                                            : "llvm.loop.unroll.disable"));
      llvm::MDNode *properties = llvm::MDNode::getDistinct(context, {nullptr, hint});
      properties->replaceOperandWith(0, properties);
      back->setMetadata(llvm::LLVMContext::MD_loop, properties);
    }
    b.SetInsertPoint(after);
  }

  llvm::Value *lower(const Instruction &each, ArrayRef<llvm::Value *> x) {
    switch (each.opcode) {
    case Opcode::Pointer:
      return lowerPointer(each, x);
    case Opcode::Address:
      return b.CreatePtrToInt(x[0], typeOf(each));
    case Opcode::Load:
      return lowerLoad(each, x[0]);
    case Opcode::Store:
      return b.CreateAlignedStore(x[1], x[0], llvm::Align(bytesOf(each.operands[1]->type)));
    case Opcode::Get:
      return b.CreateLoad(typeOf(each), x[0]);
    case Opcode::Set:
      return b.CreateStore(x[1], x[0]);
    case Opcode::IsFirstInSubgroup:
      return b.CreateIsNull(
          b.CreateURem(readInput(Input::Invocation), b.getInt32(target.subgroupSize)));
    case Opcode::Exchange:
      return lowerExchange(x[0], each.number);
    case Opcode::Assembly:
      return lowerAssembly(each, x);
    case Opcode::Barrier:
      return b.CreateIntrinsic(Intrinsic::nvvm_barrier_cta_sync_aligned_all, b.getInt32(0));
    case Opcode::When:
      lowerBranch(each, x[0]);
      return nullptr;
    case Opcode::Repeat:
      lowerLoop(each, x[0], x[1]);
      return nullptr;
    default:
      return lowerArithmetic(b, each, x);
    }
  }

  void lower(ArrayRef<Instruction *> body) {
    for (const Instruction *each : body) {
      llvm::Value *made =
          lower(*each, llvm::map_to_vector(each->operands, [&](const Instruction *operand) {
            return valueOf(operand);
          }));
      values[each] = made;
    }
  }

  static constexpr size_t kLongestUnrolledBody = 200;

  const KernelCode &kernel;
  const GpuTarget &target;
  llvm::LLVMContext context;
  llvm::Module module;
  /// At the end of the function's first block, and where code goes now.
  llvm::IRBuilder<> prologue, b;
  size_t tileMapCount;
  llvm::Function *function = nullptr;
  llvm::GlobalVariable *shared = nullptr;
  DenseMap<const Instruction *, llvm::Value *> values;
};

} // namespace

std::string lowerToPtx(const KernelCode &kernel, const GpuTarget &target) {
  return PtxLowering(kernel, target).run();
}

} // namespace kina::gpu
