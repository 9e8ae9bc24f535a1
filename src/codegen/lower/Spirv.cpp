// A kernel's declarations, memory and control flow in SPIR-V. Each instruction becomes a few ops of
// MLIR's dialect, whose regions give the structured control flow that Vulkan requires.
//
//   before:  When c { Store (Pointer (Buffer 1), i), x }
//   after:   GlobalVariable @g, at binding 1
//            selection { BranchConditional c;  p = AccessChain @g[0][i];  Store p, x;  merge }
//
// A declaration is made at its first use, but outside the function or in its first block, so that
// it serves every branch. The module then asks only for the capabilities that its ops need.

#include "codegen/lower/Lower.h"
#include "codegen/lower/Serialize.h"
#include "codegen/lower/SpirvBuilder.h"

#include "mlir/Dialect/SPIRV/IR/SPIRVDialect.h"

namespace kina::gpu {
namespace {

using spirv::StorageClass;

Type spirvTypeOf(Type type) {
  auto matrix = dyn_cast_or_null<RankedTensorType>(type);
  if (!matrix)
    return type;
  // `MatrixRole` has SPIR-V's order.
  auto use = spirv::CooperativeMatrixUseKHR(cast<IntegerAttr>(matrix.getEncoding()).getInt());
  return spirv::CooperativeMatrixType::get(matrix.getElementType(), matrix.getDimSize(0),
                                           matrix.getDimSize(1), spirv::Scope::Subgroup, use);
}

StorageClass storageOf(Value pointer) {
  return cast<spirv::PointerType>(pointer.getType()).getStorageClass();
}

Type pointerToBlock(Type array, StorageClass storage) {
  return spirv::PointerType::get(spirv::StructType::get(array, /*offsetInfo=*/0U), storage);
}

bool holdsMatrices(const Instruction *instruction) {
  return instruction->opcode == Opcode::FillMatrix ||
         llvm::any_of(instruction->body, holdsMatrices);
}

class SpirvLowering {
public:
  explicit SpirvLowering(const KernelCode &kernel)
      : kernel(kernel), outside(kernel.context), prologue(kernel.context), b(kernel.context),
        hasVulkanMemoryModel(llvm::any_of(kernel.body, holdsMatrices)) {}

  std::string run() {
    auto addressing = b.getAttr<spirv::AddressingModelAttr>(spirv::AddressingModel::Logical);
    Region &top = b.addWithBlocks("module", {"addressing_model", addressing}, 1);
    OwningOpRef<Operation *> module = top.getParentOp();
    b.setInsertionPointToEnd(&top.front());
    auto control = b.getAttr<spirv::FunctionControlAttr>(spirv::FunctionControl::None);
    Region &body = b.addWithBlocks("func", {"function_control", control}, 2);
    Operation *function = body.getParentOp();
    function->setAttr("function_type", TypeAttr::get(b.getFunctionType({}, {})));
    function->setAttr("sym_name", b.getStringAttr("main"));
    outside.setInsertionPoint(function);
    prologue.setInsertionPointToEnd(&body.front());
    b.setInsertionPointToEnd(&body.back());
    lower(kernel.body);
    b.add("Return");
    prologue.add("Branch", {}, {}, {}, &body.back());
    declareRequirements(function, kernel.shader.groupSize);
    return serialize(module.get());
  }

private:
  Value word(int64_t value) { return constant(b.getI32IntegerAttr(int32_t(value))); }

  Value constant(TypedAttr value) {
    Value &known = constants[value];
    return known ? known : known = prologue.constant(value);
  }

  Value newGlobal(Type pointer, ArrayRef<NamedAttribute> attributes = {}) {
    StringAttr name = b.getStringAttr("global" + Twine(globalCount++));
    Operation *declaration = outside.add("GlobalVariable", {}, {}, attributes);
    declaration->setAttr("sym_name", name);
    declaration->setAttr("type", TypeAttr::get(pointer));
    return prologue.value("mlir.addressof", pointer, {},
                          NamedAttribute("variable", FlatSymbolRefAttr::get(name)));
  }

  Value declareBuffer(int64_t number, Type cell) {
    SmallVector<NamedAttribute> attributes{{"descriptor_set", b.getI32IntegerAttr(0)},
                                           {"binding", b.getI32IntegerAttr(int32_t(number))}};
    auto decorate = [&](StringRef name) { attributes.emplace_back(name, b.getUnitAttr()); };
    const Binding &binding = kernel.dispatch.bindings[number];
    if (!binding.isWritten) {
      decorate("non_writable");
    } else if (!binding.isRead) {
      decorate("non_readable");
    } else {
      // It may be seen both as scalars and as vectors.
      decorate("aliased");
      if (kernel.sharesBuffers)
        decorate("coherent");
    }
    return newGlobal(pointerToBlock(spirv::RuntimeArrayType::get(cell, bytesOf(cell)),
                                    StorageClass::StorageBuffer),
                     attributes);
  }

  Value readParameter(int64_t number) {
    Type type = b.getI32Type();
    if (uint32_t count = kernel.shader.parameterWords; !parameters)
      parameters = count > 0
                       ? newGlobal(pointerToBlock(spirv::ArrayType::get(type, count, /*stride=*/4),
                                                  StorageClass::PushConstant))
                       : declareBuffer(kernel.shader.bindingCount - 1, type);
    Type pointer = spirv::PointerType::get(type, storageOf(parameters));
    return prologue.value(
        "Load", type, prologue.value("AccessChain", pointer, {parameters, word(0), word(number)}));
  }

  Value readBuiltIn(StringRef name, Type type) {
    Value &known = builtIns[name];
    if (!known)
      known = prologue.value("Load", type,
                             newGlobal(spirv::PointerType::get(type, StorageClass::Input),
                                       NamedAttribute("built_in", b.getStringAttr(name))));
    return known;
  }

  Value readInput(Input input) {
    Type type = b.getI32Type(), triple = VectorType::get(3, type);
    switch (input) {
    case Input::Group:
    case Input::GroupRow:
      return prologue.component(readBuiltIn("WorkgroupId", triple), input == Input::GroupRow);
    case Input::GroupsInRow:
      return prologue.component(readBuiltIn("NumWorkgroups", triple), 0);
    case Input::Invocation:
      return readBuiltIn("LocalInvocationIndex", type);
    case Input::Subgroup:
      return readBuiltIn("SubgroupId", type);
    case Input::SubgroupCount:
      return readBuiltIn("NumSubgroups", type);
    }
  }

  Value declare(const Instruction &declaration) {
    switch (Type type = spirvTypeOf(declaration.type); declaration.opcode) {
    case Opcode::Constant:
      return constant(cast<TypedAttr>(declaration.attribute));
    case Opcode::Parameter:
      return readParameter(declaration.number);
    case Opcode::Input:
      return readInput(Input(declaration.number));
    case Opcode::Buffer:
      return declareBuffer(declaration.number, type);
    case Opcode::Shared:
      return newGlobal(spirv::PointerType::get(spirv::ArrayType::get(type, declaration.length),
                                               StorageClass::Workgroup));
    default: {
      // Variables come before all else.
      SpirvBuilder first(b.getContext());
      first.setInsertionPointToStart(prologue.getBlock());
      return first.value("Variable", spirv::PointerType::get(type, StorageClass::Function), {},
                         NamedAttribute("storage_class", b.getAttr<spirv::StorageClassAttr>(
                                                             StorageClass::Function)));
    }
    }
  }

  Value valueOf(const Instruction *instruction) {
    if (instruction->isDeclaration() && !values.contains(instruction))
      values.try_emplace(instruction, declare(*instruction));
    return values.at(instruction);
  }

  /// A null `next` leaves the block's end to `body`.
  void fill(Block *block, function_ref<void()> body, Block *next = nullptr) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(block);
    body();
    if (next)
      b.add("Branch", {}, {}, {}, next);
  }

  void fork(Value condition, Block *yes, Block *no) {
    b.add("BranchConditional", {}, condition,
          NamedAttribute("operandSegmentSizes", b.getDenseI32ArrayAttr({1, 0, 0})), {yes, no});
  }

  void lowerBranch(const Instruction &branch, Value condition) {
    auto control = b.getAttr<spirv::SelectionControlAttr>(spirv::SelectionControl::None);
    Region &region = b.addWithBlocks("mlir.selection", {"selection_control", control}, 3);
    Block *taken = region.front().getNextNode(), *merge = &region.back();
    fill(&region.front(), [&] { fork(condition, taken, merge); });
    fill(taken, [&] { lower(branch.body); }, merge);
    fill(merge, [&] { b.add("mlir.merge"); });
  }

  void lowerLoop(const Instruction &loop, Value counter, Value count) {
    auto control = b.getAttr<spirv::LoopControlAttr>(loop.number ? spirv::LoopControl::Unroll
                                                                 : spirv::LoopControl::None);
    Region &region = b.addWithBlocks("mlir.loop", {"loop_control", control}, 5);
    Block *header = region.front().getNextNode(), *inside = header->getNextNode();
    Block *latch = inside->getNextNode(), *merge = &region.back();
    auto step = [&] { return b.value("Load", count.getType(), counter); };
    fill(&region.front(), [] {}, header);
    fill(header,
         [&] { fork(b.value("ULessThan", b.getI1Type(), {step(), count}), inside, merge); });
    fill(inside, [&] { lower(loop.body); }, latch);
    fill(
        latch,
        [&] { b.add("Store", {}, {counter, b.value("IAdd", count.getType(), {step(), word(1)})}); },
        header);
    fill(merge, [&] { b.add("mlir.merge"); });
  }

  void lowerBarrier(bool alsoBuffers) {
    using spirv::MemorySemantics;
    MemorySemantics semantics = MemorySemantics::AcquireRelease | MemorySemantics::WorkgroupMemory;
    if (alsoBuffers)
      semantics = semantics | MemorySemantics::UniformMemory;
    if (hasVulkanMemoryModel)
      semantics = semantics | MemorySemantics::MakeAvailable | MemorySemantics::MakeVisible;
    auto workgroup = b.getAttr<spirv::ScopeAttr>(spirv::Scope::Workgroup);
    b.add("ControlBarrier", {}, {},
          {{"execution_scope", workgroup},
           {"memory_scope", workgroup},
           {"memory_semantics", b.getAttr<spirv::MemorySemanticsAttr>(semantics)}});
  }

  /// In Vulkan's memory model, a barrier orders only the accesses that ask for it.
  SmallVector<NamedAttribute, 2> accessTo(Value pointer, StringRef name) {
    if (!hasVulkanMemoryModel || storageOf(pointer) != StorageClass::Workgroup)
      return {};
    return {NamedAttribute(
        name, b.getAttr<spirv::MemoryAccessAttr>(spirv::MemoryAccess::NonPrivatePointer))};
  }

  Operation *moveMatrix(const Instruction &move, StringRef name, SmallVector<Value> operands) {
    using Layout = spirv::CooperativeMatrixLayoutKHR;
    SmallVector<NamedAttribute, 2> attributes = accessTo(operands[0], "memory_operand");
    attributes.emplace_back("matrix_layout",
                            b.getAttr<spirv::CooperativeMatrixLayoutKHRAttr>(
                                move.number ? Layout::ColumnMajor : Layout::RowMajor));
    operands.push_back(word(move.length));
    return b.add(name, spirvTypeOf(move.type), operands, attributes);
  }

  Operation *multiplyMatrices(const Instruction &product, ArrayRef<Value> operands) {
    using Signs = spirv::CooperativeMatrixOperandsKHR;
    Operation *op = b.add("KHR.CooperativeMatrixMulAdd", spirvTypeOf(product.type), operands);
    if (product.number)
      op->setAttr("matrix_operands",
                  b.getAttr<spirv::CooperativeMatrixOperandsKHRAttr>(
                      Signs::ASigned | Signs::BSigned | Signs::CSigned | Signs::ResultSigned));
    return op;
  }

  NamedAttribute subgroupScope() {
    return {"execution_scope", b.getAttr<spirv::ScopeAttr>(spirv::Scope::Subgroup)};
  }

  Operation *reduceSubgroup(Opcode join, Value operand) {
    StringRef name = join == Opcode::MaxSigned           ? "SMax"
                     : join == Opcode::MinSigned         ? "SMin"
                     : isa<FloatType>(operand.getType()) ? "FAdd"
                                                         : "IAdd";
    auto reduce = b.getAttr<spirv::GroupOperationAttr>(spirv::GroupOperation::Reduce);
    return b.add("GroupNonUniform" + name, operand.getType(), operand,
                 {subgroupScope(), {"group_operation", reduce}});
  }

  /// The same bits, by adding a zero that the driver cannot foresee.
  Value disguise(Value value) {
    Type type = value.getType(), integer = b.getIntegerType(type.getIntOrFloatBitWidth());
    Value layers =
        prologue.component(readBuiltIn("NumWorkgroups", VectorType::get(3, b.getI32Type())), 2);
    Value zero = b.value("ISub", layers.getType(), {layers, word(1)});
    auto as = [&](Type wanted, StringRef cast, Value given) {
      return given.getType() == wanted ? given : b.value(cast, wanted, given);
    };
    return as(
        type, "Bitcast",
        b.value("IAdd", integer, {as(integer, "Bitcast", value), as(integer, "UConvert", zero)}));
  }

  /// Gives the op that has the result, if there is one.
  Operation *lower(const Instruction &each, SmallVector<Value> x) {
    for (auto [operand, value] : llvm::zip_equal(each.operands, x))
      if (misleadsLavapipe(each, *operand))
        value = disguise(value);
    switch (Type type = spirvTypeOf(each.type); each.opcode) {
    case Opcode::Pointer:
      if (each.operands[0]->opcode == Opcode::Buffer)
        x.insert(x.begin() + 1, word(0));
      return b.add("AccessChain", spirv::PointerType::get(type, storageOf(x[0])), x);
    case Opcode::Load:
    case Opcode::Get:
      return b.add("Load", type, x, accessTo(x[0], "memory_access"));
    case Opcode::Store:
    case Opcode::Set:
      return b.add("Store", {}, x, accessTo(x[0], "memory_access"));
    case Opcode::ReduceSubgroup:
      return reduceSubgroup(Opcode(each.number), x[0]);
    case Opcode::IsFirstInSubgroup:
      return b.add("GroupNonUniformElect", type, {}, subgroupScope());
    case Opcode::FillMatrix:
      return b.add("CompositeConstruct", type, x);
    case Opcode::LoadMatrix:
      return moveMatrix(each, "KHR.CooperativeMatrixLoad", x);
    case Opcode::StoreMatrix:
      return moveMatrix(each, "KHR.CooperativeMatrixStore", x);
    case Opcode::MultiplyAddMatrices:
      return multiplyMatrices(each, x);
    case Opcode::Barrier:
      lowerBarrier(each.number);
      return nullptr;
    case Opcode::When:
      lowerBranch(each, x[0]);
      return nullptr;
    case Opcode::Repeat:
      lowerLoop(each, x[0], x[1]);
      return nullptr;
    default:
      return lowerArithmetic(b, each, x).getDefiningOp();
    }
  }

  void lower(ArrayRef<Instruction *> body) {
    for (const Instruction *each : body) {
      Operation *op =
          lower(*each, llvm::map_to_vector(each->operands, [&](const Instruction *operand) {
            return valueOf(operand);
          }));
      if (each->type)
        values[each] = op->getResult(0);
    }
  }

  const KernelCode &kernel;
  /// Before the function, at the end of its first block, and where code goes now.
  SpirvBuilder outside, prologue, b;
  bool hasVulkanMemoryModel;
  DenseMap<const Instruction *, Value> values;
  DenseMap<Attribute, Value> constants;
  llvm::StringMap<Value> builtIns;
  Value parameters;
  unsigned globalCount = 0;
};

} // namespace

std::string lowerToSpirv(const KernelCode &kernel) {
  kernel.context->getOrLoadDialect<spirv::SPIRVDialect>();
  return SpirvLowering(kernel).run();
}

} // namespace kina::gpu
