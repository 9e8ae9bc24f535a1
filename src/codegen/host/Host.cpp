#include "codegen/host/Host.h"

#include "codegen/cpu/Elements.h"
#include "codegen/cpu/Scalar.h"
#include "codegen/host/Descriptor.h"
#include "codegen/host/Offload.h"
#include "core/WeightOps.h"
#include "kina/generated.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/IR/MDBuilder.h"

namespace kina::cpu {
namespace {

/// Reads as NaN, or as a wild integer.
constexpr uint8_t kPoisonByte = 0xff;

class HostEmitter : public Scope {
public:
  HostEmitter(Library &library, llvm::Function *code, const Plan &plan, const EntryCode &entry,
              bool isInitializer, Offload *offload)
      : Scope(code, library.target.cpu, plan), library(library), entry(&entry), offload(offload),
        isInitializer(isInitializer), arguments(code->getArg(1)), results(code->getArg(2)),
        context(pointerAt(code->getArg(0), offsetof(kina_frame, context))),
        arena(pointerAt(code->getArg(0), offsetof(kina_frame, arena))),
        launcher(library, *this, context,
                 pointerAt(code->getArg(0), offsetof(kina_frame, scratch))) {}

  /// For the steps of a shared loop, as the tasks of the kernel `code`.
  HostEmitter(HostEmitter &outer, llvm::Function *code, int64_t privateBytes)
      : Scope(code, outer.b.target, outer.plan), library(outer.library), outer(&outer),
        context(captures.get(b, outer.context)), arena(code->getArg(kScratchArgument)),
        launcher(library, *this, context, arena, privateBytes) {}

  void run(func::FuncOp function, const PlanOptions &options) {
    placeSwappedBuffers(Buffer::Kind::Arena);
    for (auto [argument, parameter] :
         llvm::zip(function.getArguments(), entry->signature->arguments)) {
      SmallVector<Reg> &sizes = dynamicSizes[argument];
      for (auto [dim, size] : llvm::enumerate(parameter.type.sizes))
        if (size == KINA_DYNAMIC)
          sizes.push_back(b.CreateLoad(b.getInt64Ty(),
                                       sizeAddress(b, arguments, argument.getArgNumber(), dim)));
    }
    if (offload)
      offload->enter(library, {*this, launcher, context, function, *entry, options});
    else
      copyDonations();
    if (isInitializer)
      lastUses = findLastUses(plan, function, *entry->signature);
    else
      firstChangeOfState = findFirstChangeOfState(plan, *entry->signature);
    emitSteps(plan.steps);
    if (!isInitializer)
      reportDynamicResults(function.front().getTerminator()->getOperands());
    b.CreateRet(b.getInt32(KINA_OK));
  }

  Reg scalar(Value value) override {
    return outer && !scalars.contains(value) ? captures.get(b, outer->scalar(value))
                                             : scalars.at(value);
  }
  bool isReadOnly(const Buffer * /*buffer*/) const override { return false; }

  Reg address(const Buffer *buffer) override {
    if (Reg mirrored = offload ? offload->hostAddress(buffer) : nullptr)
      return mirrored;
    if (outer && buffer->kind != Buffer::Kind::Private) {
      Reg &known = outerAddresses[buffer];
      return known = known ? known : captures.get(b, outer->address(buffer));
    }
    if (buffer->isSwapped)
      return b.get(pointerTo(buffer));
    int64_t place = buffer->place;
    switch (buffer->kind) {
    case Buffer::Kind::Argument:
      return pointerAt(arguments, place * sizeof(kina_tensor));
    case Buffer::Kind::Result:
      return pointerAt(results, place * sizeof(kina_tensor));
    case Buffer::Kind::Literal:
      return library.literal(buffer->literal);
    case Buffer::Kind::Arena:
    case Buffer::Kind::Private:
      return b.advance(arena, b.size(place));
    default:
      return b.get(pointerTo(buffer));
    }
  }

private:
  /// What a loop or branch passes on: its scalars, and its tensors' dynamic sizes.
  using Carried = SmallVector<Reg>;

  Reg pointerAt(Reg base, int64_t offset) {
    return b.CreateLoad(b.getPtrTy(), b.advance(base, b.size(offset)));
  }

  Variable pointerTo(const Buffer *buffer) {
    Variable &pointer = pointers[buffer];
    if (!pointer)
      pointer = b.variable(b.getPtrTy());
    return pointer;
  }

  void placeSwappedBuffers(Buffer::Kind kind) {
    for (const Buffer &buffer : plan.buffers)
      if (buffer.isSwapped && buffer.kind == kind)
        b.set(pointerTo(&buffer), b.advance(arena, b.size(buffer.place)));
  }

  SmallVector<Reg> dynamicSizesOf(Value tensor) {
    SmallVector<Reg> sizes;
    for (int64_t dim = 0; dim < rankOf(tensor); ++dim)
      if (tensorTypeOf(tensor).isDynamicDim(dim))
        sizes.push_back(size(sizeOf(tensor, dim)));
    return sizes;
  }

  void reportDynamicResults(ValueRange values) {
    for (auto [position, value] : llvm::enumerate(values)) {
      if (plan.results[position]->kind != Buffer::Kind::Slot)
        continue;
      Reg data = address(plan.results[position]);
      b.CreateStore(data, b.advance(results, b.size(position * sizeof(kina_tensor))));
      SmallVector<Reg> sizes = dynamicSizesOf(value);
      const Reg *next = sizes.begin();
      for (auto [dim, size] : llvm::enumerate(entry->signature->results[position].type.sizes))
        b.CreateStore(size == KINA_DYNAMIC ? *next++ : b.size(size),
                      sizeAddress(b, results, position, dim));
    }
  }

  /// Negative if a size is, or if their product overflows.
  Reg bytesOf(Value tensor) {
    RankedTensorType type = tensorTypeOf(tensor);
    if (type.hasStaticShape())
      return b.size(staticBytes(type));
    PanelsAttr panels = panelsOf(tensor);
    Reg bytes = b.size(elementBytes(type.getElementType())), isBad = b.getFalse();
    for (auto [dim, length] : llvm::enumerate(sizes(sizesOf(tensor)))) {
      isBad = b.CreateOr(b.CreateIsNeg(length), isBad);
      if (panels && panels.getDim() == int64_t(dim))
        length = b.multiply(b.divideUp(length, panels.getWidth()), b.size(panels.getWidth()));
      Reg product = b.CreateBinaryIntrinsic(llvm::Intrinsic::smul_with_overflow, bytes, length);
      bytes = b.CreateExtractValue(product, 0);
      isBad = b.CreateOr(b.CreateExtractValue(product, 1), isBad);
    }
    return b.CreateSelect(isBad, b.size(-1), bytes);
  }

  void transfer(const Step &step, const Transfer &transfer) {
    if (transfer.isSwap) {
      Reg from = address(transfer.from);
      b.set(pointerTo(transfer.from), address(transfer.to));
      return b.set(pointerTo(transfer.to), from);
    }
    Reg bytes = bytesOf(transfer.value);
    if (transfer.to->kind == Buffer::Kind::Slot) {
      Reg memory = b.callExternal("kina_rt_reserve", b.getPtrTy(),
                                  {context, b.size(transfer.to->place), bytes});
      b.branch(b.CreateIsNull(memory), [&] { b.CreateRet(b.getInt32(KINA_OUT_OF_MEMORY)); });
      b.set(pointerTo(transfer.to), memory);
    }
    if (offload)
      offload->transfer(step, transfer, bytes);
    else
      copyOrPoison(transfer, bytes);
  }

  void copyDonations() {
    for (const Transfer &donation : plan.donations) {
      Reg from = address(donation.from);
      b.branch(b.CreateICmpNE(from, address(donation.to)),
               [&] { copyOrPoison(donation, bytesOf(donation.value)); });
    }
  }

  void copyOrPoison(const Transfer &transfer, Reg bytes) {
    if (transfer.from) {
      Reg to = address(transfer.to);
      launcher.copy(to, address(transfer.from), bytes, transfer.value.getLoc());
    } else if (!library.options.reuseMemory) {
      b.CreateMemSet(address(transfer.to), b.getInt8(kPoisonByte), bytes, llvm::Align(1));
    }
  }

  void emitStep(const Step &step) {
    if (step.kernel) {
      launcher.launch(*step.kernel);
    } else if (step.privateBytes) {
      emitSharedLoop(step);
    } else if (!step.op->hasTrait<OpTrait::IsTerminator>() && !isa<tensor::EmptyOp>(step.op)) {
      llvm::TypeSwitch<Operation *>(step.op)
          .Case<scf::ForOp, scf::WhileOp, scf::IfOp>([&](auto op) { emit(op, step.regions); })
          .Case<tensor::DimOp, tensor::ExtractOp, tensor::InsertOp, tensor::FromElementsOp,
                AssertOp, RowOp, CallRuntimeOp>([&](auto op) { emit(op); })
          .Default([&](Operation *op) { emitScalar(op); });
    }
  }

  void emitSteps(const std::vector<Step> &steps) {
    for (const Step &step : steps) {
      if (&step == firstChangeOfState)
        b.callExternal("kina_rt_change_state", b.getVoidTy(), {context});
      for (const Transfer &each : step.transfers)
        transfer(step, each);
      if (offload)
        offload->emit(step, [&] { emitStep(step); });
      else
        emitStep(step);
      for (int64_t position : lastUses.lookup(&step))
        b.callExternal("kina_rt_finished_with", b.getVoidTy(), {context, b.size(position)});
    }
  }

  void emitScalar(Operation *op) {
    auto operands =
        llvm::map_to_vector(op->getOperands(), [&](Value operand) { return scalar(operand); });
    for (auto [result, reg] : llvm::zip_equal(op->getResults(), emitScalarOp(b, op, operands)))
      scalars[result] = reg;
  }

  Indices indicesOf(ValueRange values) {
    return llvm::map_to_vector<4>(values, [&](Value value) { return Index::of(scalar(value)); });
  }

  void emit(tensor::DimOp op) {
    unsigned position = tensorTypeOf(op.getSource()).getDynamicDimIndex(*op.getConstantIndex());
    scalars[op] = dynamicSizes.at(op.getSource())[position];
  }

  void emit(tensor::ExtractOp op) {
    Reg element = ElementEmitter(*this, 1).element(op.getTensor(), indicesOf(op.getIndices()));
    scalars[op] = element;
  }

  void emit(tensor::InsertOp op) {
    storeTensor(*this, scalar(op.getScalar()), op, indicesOf(op.getIndices()), 1);
  }

  void emit(tensor::FromElementsOp op) {
    Reg base = address(plan.placeOf(op));
    for (auto [position, element] : llvm::enumerate(op.getElements()))
      storeElements(b, scalar(element), base, int64_t(position), element.getType(), 1);
  }

  void emit(RowOp op) {
    Reg offset = b.multiply(scalar(op.getIndex()), b.size(staticBytes(op.getType())));
    b.set(pointerTo(plan.placeOf(op)), b.advance(address(plan.placeOf(op.getTable())), offset));
  }

  Reg integerArray(ValueRange values) {
    return arrayOf(b, b.getInt64Ty(),
                   llvm::map_to_vector(values, [&](Value value) { return scalar(value); }));
  }

  void emit(AssertOp op) {
    library.emitCheck(b, context, op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                        return scalar(operand);
                      }));
  }

  void emit(CallRuntimeOp op) {
    SmallVector<Reg> addresses;
    for (Value input : op.getInputs())
      addresses.push_back(address(plan.placeOf(input)));
    for (Value result : op.getResults())
      addresses.push_back(op.getLends() ? llvm::ConstantPointerNull::get(b.getPtrTy())
                                        : address(plan.placeOf(result)));
    Reg tensors = arrayOf(b, b.getPtrTy(), addresses);
    SmallVector<Reg> strings;
    for (StringRef text : op.getStrings().getAsValueRange<StringAttr>())
      strings.push_back(library.text(text));
    Reg status = b.callExternal(
        op.getCallee(), b.getInt32Ty(),
        {context, arrayOf(b, b.getPtrTy(), strings), integerArray(op.getIntegers()), tensors});
    b.branch(b.CreateIsNotNull(status), [&] { b.CreateRet(status); });
    if (op.getLends())
      for (auto [i, result] : llvm::enumerate(op.getResults()))
        b.set(pointerTo(plan.placeOf(result)),
              pointerAt(tensors, (op.getInputs().size() + i) * sizeof(void *)));
  }

  Carried pass(ValueRange values) {
    Carried carried;
    for (Value value : values)
      carried.append(isTensor(value) ? dynamicSizesOf(value) : Carried{scalar(value)});
    return carried;
  }

  void receive(ArrayRef<Reg> carried, ValueRange values) {
    for (Value value : values) {
      size_t count = isTensor(value) ? tensorTypeOf(value).getNumDynamicDims() : 1;
      if (isTensor(value))
        dynamicSizes[value] = Carried(carried.take_front(count));
      else
        scalars[value] = carried.front();
      carried = carried.drop_front(count);
    }
  }

  /// Starts the current block with phis for what `source` passes to it. LLVM would make the same
  /// of variables, but walks the rest of the function for each one.
  Carried meet(ArrayRef<Reg> carried, llvm::BasicBlock *source) {
    Carried phis;
    for (Reg reg : carried)
      phis.push_back(b.CreatePHI(reg->getType(), 2));
    addSource(phis, carried, source);
    return phis;
  }

  static void addSource(ArrayRef<Reg> phis, ArrayRef<Reg> carried, llvm::BasicBlock *source) {
    for (auto [phi, reg] : llvm::zip_equal(phis, carried))
      cast<llvm::PHINode>(phi)->addIncoming(reg, source);
  }

  /// Gives what is carried when `test` fails. `body` gives what the next step starts from.
  Carried emitLoop(ArrayRef<Reg> start, function_ref<Reg(ArrayRef<Reg>)> test,
                   function_ref<Carried(ArrayRef<Reg>)> body) {
    // The last to be carried is the count of steps until the next poll, negated. A poll ends an
    // inner loop and begins the next, so that no call lies among the registers that steps carry.
    Variable pace = newPace();
    Carried first(start);
    first.push_back(b.CreateLoad(b.getInt64Ty(), pace));
    auto beginLoop = [&](ArrayRef<Reg> carried, llvm::BasicBlock *head) {
      llvm::BasicBlock *before = b.GetInsertBlock();
      b.CreateBr(head);
      b.SetInsertPoint(head);
      return meet(carried, before);
    };
    llvm::BasicBlock *outerHead = b.newBlock(), *innerHead = b.newBlock();
    Carried outer = beginLoop(first, outerHead), inner = beginLoop(outer, innerHead);
    Carried current(llvm::drop_end(inner));
    b.branch(test(current), [&] {
      Carried next = body(current);
      next.push_back(b.CreateAdd(inner.back(), b.size(1)));
      addSource(inner, next, b.GetInsertBlock());
      llvm::BasicBlock *polling = b.newBlock();
      b.CreateCondBr(b.CreateIsNeg(next.back()), innerHead, polling,
                     llvm::MDBuilder(b.getContext()).createLikelyBranchWeights());
      b.SetInsertPoint(polling);
      next.back() = b.CreateNeg(poll(pace));
      addSource(outer, next, b.GetInsertBlock());
      b.CreateBr(outerHead);
    });
    // So that a loop inside another does not poll each time it begins.
    b.CreateStore(inner.back(), pace);
    return current;
  }

  Variable newPace() {
    library.flags |= KINA_LIBRARY_POLLS;
    auto *type = llvm::ArrayType::get(b.getInt64Ty(), sizeof(kina_pace) / sizeof(int64_t));
    Variable pace = b.variable(type);
    llvm::IRBuilder<>(pace->getParent(), std::next(pace->getIterator()))
        .CreateStore(llvm::Constant::getNullValue(type), pace);
    return pace;
  }

  Reg poll(Variable pace) {
    Reg stride = b.callExternal("kina_rt_poll", b.getInt64Ty(), {context, pace});
    // The steps of a shared loop leave their failure in the context.
    b.branch(b.CreateIsNull(stride),
             [&] { outer ? b.CreateRetVoid() : b.CreateRet(b.getInt32(KINA_INTERRUPTED)); });
    return stride;
  }

  /// The counter is carried last.
  void emit(scf::ForOp loop, ArrayRef<std::vector<Step>> regions) {
    Carried start = pass(loop.getInitArgs());
    start.push_back(scalar(loop.getLowerBound()));
    auto predicate = loop.getUnsignedCmp() ? llvm::CmpInst::ICMP_ULT : llvm::CmpInst::ICMP_SLT;
    auto test = [&](ArrayRef<Reg> carried) {
      return b.CreateICmp(predicate, carried.back(), scalar(loop.getUpperBound()));
    };
    auto body = [&](ArrayRef<Reg> carried) {
      Reg index = scalars[loop.getInductionVar()] = carried.back();
      receive(carried, loop.getRegionIterArgs());
      emitSteps(regions[0]);
      Carried next = pass(loop.getYieldedValues());
      // A counter that would wrap round ends the loop.
      Reg step = scalar(loop.getStep());
      auto saturating =
          loop.getUnsignedCmp() ? llvm::Intrinsic::uadd_sat : llvm::Intrinsic::sadd_sat;
      next.push_back(knownValue(step) == 1 ? b.CreateAdd(index, step)
                                           : b.CreateBinaryIntrinsic(saturating, index, step));
      return next;
    };
    receive(emitLoop(start, test, body), loop.getResults());
  }

  /// Such a loop counts from 0 in steps of 1, and its carries keep their buffers and their sizes.
  void emitSharedLoop(const Step &step) {
    auto loop = cast<scf::ForOp>(step.op);
    Carried sizes = pass(loop.getInitArgs());
    llvm::Function *code = library.newKernel("loop");
    HostEmitter inner(*this, code, *step.privateBytes);
    inner.placeSwappedBuffers(Buffer::Kind::Private);
    inner.receive(
        llvm::map_to_vector(sizes, [&](Reg size) { return inner.captures.get(inner.b, size); }),
        loop.getRegionIterArgs());
    Reg begin = code->getArg(kBeginArgument);
    inner.b.repeat(inner.b.CreateSub(code->getArg(kEndArgument), begin), [&](Reg task) {
      inner.scalars[loop.getInductionVar()] = inner.b.add(begin, task);
      inner.emitSteps(step.regions[0]);
    });
    inner.b.CreateRetVoid();
    Reg status = launcher.share(step, code, inner.captures, scalar(loop.getUpperBound()));
    b.branch(b.CreateIsNotNull(status), [&] { b.CreateRet(status); });
    receive(sizes, loop.getResults());
  }

  void emit(scf::WhileOp loop, ArrayRef<std::vector<Step>> regions) {
    auto test = [&](ArrayRef<Reg> carried) {
      receive(carried, loop.getBeforeArguments());
      emitSteps(regions[0]);
      return b.CreateFreeze(scalar(loop.getConditionOp().getCondition()));
    };
    auto body = [&](ArrayRef<Reg> carried) {
      receive(carried, loop.getAfterArguments());
      emitSteps(regions[1]);
      return pass(loop.getYieldedValues());
    };
    receive(emitLoop(pass(loop.getInits()), test, body), loop.getResults());
  }

  void emit(scf::IfOp branch, ArrayRef<std::vector<Step>> regions) {
    // There is only one where the condition is known.
    SmallVector<std::pair<Carried, llvm::BasicBlock *>, 2> sides;
    auto emitRegion = [&](const std::vector<Step> &steps) {
      emitSteps(steps);
      Carried carried = steps.empty() ? Carried() : pass(steps.back().op->getOperands());
      sides.emplace_back(std::move(carried), b.GetInsertBlock());
    };
    b.branch(
        scalar(branch.getCondition()), [&] { emitRegion(regions[0]); },
        [&] { emitRegion(regions[1]); });
    Carried results = sides[0].first;
    if (sides.size() == 2) {
      results = meet(results, sides[0].second);
      addSource(results, sides[1].first, sides[1].second);
    }
    receive(results, branch.getResults());
  }

  Library &library;
  const EntryCode *entry = nullptr;
  Offload *offload = nullptr;
  bool isInitializer = false;
  /// In the steps of a shared loop: the code around the loop, and what the steps need of it.
  HostEmitter *outer = nullptr;
  Captures captures;
  DenseMap<const Buffer *, Reg> outerAddresses;
  /// In those steps, `arena` is the thread's scratch memory.
  Reg arguments = nullptr, results = nullptr, context, arena;
  Launcher launcher;
  DenseMap<Value, Reg> scalars;
  /// What an initialiser is done with after each step.
  DenseMap<const Step *, SmallVector<int64_t>> lastUses;
  const Step *firstChangeOfState = nullptr;
  /// Of arguments and of what loops and branches pass on.
  DenseMap<Value, SmallVector<Reg>> dynamicSizes;
  /// For buffers whose address is known only at run time.
  DenseMap<const Buffer *, Variable> pointers;
};

} // namespace

llvm::Function *emitHostFunction(Library &library, func::FuncOp function, EntryCode &entry,
                                 Offload *offload) {
  llvm::Function *code = library.newHostFunction("host." + function.getName());
  PlanOptions options(function, library.target);
  options.reuseMemory = library.options.reuseMemory;
  Plan plan = makePlan(function, options);
  library.arenaBytes = std::max(library.arenaBytes, plan.arenaBytes);
  library.slotCount = std::max(library.slotCount, plan.slotCount);
  if (function.isPublic())
    for (const Buffer *result : plan.results)
      entry.resultSlots.push_back(result->kind == Buffer::Kind::Slot ? result->place : -1);
  HostEmitter(library, code, plan, entry, /*isInitializer=*/function.isPrivate(), offload)
      .run(function, options);
  // Straight-line code runs once a call, and LLVM's scheduler is slow on its one long block.
  if (!function.walk([](LoopLikeOpInterface) { return WalkResult::interrupt(); }).wasInterrupted())
    code->addFnAttr(llvm::Attribute::OptimizeNone);
  return code;
}

} // namespace kina::cpu
