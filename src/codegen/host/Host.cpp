// Writes a plan's steps, in order, as one native function, so that nothing is interpreted in a call
// and a loop of small steps costs no more than they do. A scalar is a register, and a tensor is the
// address of its planned buffer. Before each step come its transfers, which reserve, copy or swap.
//
//   plan:  n = dim(x, 0);  a kernel that stores y, of n floats, in slot 0
//   code:  n = the argument's size;  y = kina_rt_reserve(slot 0, 4 * n);  launch(kernel, x, y, n)
//
// With a GPU, each step and each transfer goes through the `Offload`.

#include "codegen/host/Host.h"

#include "codegen/cpu/Elements.h"
#include "codegen/cpu/Scalar.h"
#include "codegen/host/HostEmitter.h"

#include "llvm/ADT/TypeSwitch.h"

namespace kina::cpu {

/// Reads as NaN, or as a wild integer.
constexpr uint8_t kPoisonByte = 0xff;

void HostEmitter::run(func::FuncOp function, const PlanOptions &options) {
  placeSwappedBuffers(Buffer::Kind::Arena);
  for (auto [argument, parameter] :
       llvm::zip(function.getArguments(), entry->signature->arguments)) {
    SmallVector<Reg> &sizes = dynamicSizes[argument];
    for (auto [dim, size] : llvm::enumerate(parameter.type.sizes))
      if (size == KINA_DYNAMIC)
        sizes.push_back(
            b.CreateLoad(b.getInt64Ty(), sizeAddress(b, arguments, argument.getArgNumber(), dim)));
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

Reg HostEmitter::scalar(Value value) {
  return outer && !scalars.contains(value) ? captures.get(b, outer->scalar(value))
                                           : scalars.at(value);
}

Reg HostEmitter::address(const Buffer *buffer) {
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

Reg HostEmitter::pointerAt(Reg base, int64_t offset) {
  return b.CreateLoad(b.getPtrTy(), b.advance(base, b.size(offset)));
}

Variable HostEmitter::pointerTo(const Buffer *buffer) {
  Variable &pointer = pointers[buffer];
  if (!pointer)
    pointer = b.variable(b.getPtrTy());
  return pointer;
}

void HostEmitter::placeSwappedBuffers(Buffer::Kind kind) {
  for (const Buffer &buffer : plan.buffers)
    if (buffer.isSwapped && buffer.kind == kind)
      b.set(pointerTo(&buffer), b.advance(arena, b.size(buffer.place)));
}

SmallVector<Reg> HostEmitter::dynamicSizesOf(Value tensor) {
  SmallVector<Reg> sizes;
  for (int64_t dim = 0; dim < rankOf(tensor); ++dim)
    if (tensorTypeOf(tensor).isDynamicDim(dim))
      sizes.push_back(size(sizeOf(tensor, dim)));
  return sizes;
}

void HostEmitter::reportDynamicResults(ValueRange values) {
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

Reg HostEmitter::bytesOf(Value tensor) {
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

void HostEmitter::transfer(const Step &step, const Transfer &transfer) {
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

void HostEmitter::copyDonations() {
  for (const Transfer &donation : plan.donations) {
    Reg from = address(donation.from);
    b.branch(b.CreateICmpNE(from, address(donation.to)),
             [&] { copyOrPoison(donation, bytesOf(donation.value)); });
  }
}

void HostEmitter::copyOrPoison(const Transfer &transfer, Reg bytes) {
  if (transfer.from) {
    Reg to = address(transfer.to);
    launcher.copy(to, address(transfer.from), bytes, transfer.value.getLoc());
  } else if (!library.options.reuseMemory) {
    b.CreateMemSet(address(transfer.to), b.getInt8(kPoisonByte), bytes, llvm::Align(1));
  }
}

void HostEmitter::emitStep(const Step &step) {
  if (step.kernel) {
    launcher.launch(*step.kernel);
  } else if (step.privateBytes) {
    emitSharedLoop(step);
  } else if (!step.op->hasTrait<OpTrait::IsTerminator>() && !isa<tensor::EmptyOp>(step.op)) {
    llvm::TypeSwitch<Operation *>(step.op)
        .Case<scf::ForOp, scf::WhileOp, scf::IfOp>([&](auto op) { emit(op, step.regions); })
        .Case<tensor::DimOp, tensor::ExtractOp, tensor::InsertOp, tensor::FromElementsOp, AssertOp,
              RowOp, CallRuntimeOp>([&](auto op) { emit(op); })
        .Default([&](Operation *op) { emitScalar(op); });
  }
}

void HostEmitter::emitSteps(const std::vector<Step> &steps) {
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

void HostEmitter::emitScalar(Operation *op) {
  auto operands =
      llvm::map_to_vector(op->getOperands(), [&](Value operand) { return scalar(operand); });
  for (auto [result, reg] : llvm::zip_equal(op->getResults(), emitScalarOp(b, op, operands)))
    scalars[result] = reg;
}

Indices HostEmitter::indicesOf(ValueRange values) {
  return llvm::map_to_vector<4>(values, [&](Value value) { return Index::of(scalar(value)); });
}

void HostEmitter::emit(tensor::DimOp op) {
  unsigned position = tensorTypeOf(op.getSource()).getDynamicDimIndex(*op.getConstantIndex());
  scalars[op] = dynamicSizes.at(op.getSource())[position];
}

void HostEmitter::emit(tensor::ExtractOp op) {
  Reg element = ElementEmitter(*this, 1).element(op.getTensor(), indicesOf(op.getIndices()));
  scalars[op] = element;
}

void HostEmitter::emit(tensor::InsertOp op) {
  storeTensor(*this, scalar(op.getScalar()), op, indicesOf(op.getIndices()), 1);
}

void HostEmitter::emit(tensor::FromElementsOp op) {
  Reg base = address(plan.placeOf(op));
  for (auto [position, element] : llvm::enumerate(op.getElements()))
    storeElements(b, scalar(element), base, int64_t(position), element.getType(), 1);
}

void HostEmitter::emit(RowOp op) {
  Reg offset = b.multiply(scalar(op.getIndex()), b.size(staticBytes(op.getType())));
  b.set(pointerTo(plan.placeOf(op)), b.advance(address(plan.placeOf(op.getTable())), offset));
}

Reg HostEmitter::integerArray(ValueRange values) {
  return arrayOf(b, b.getInt64Ty(),
                 llvm::map_to_vector(values, [&](Value value) { return scalar(value); }));
}

void HostEmitter::emit(AssertOp op) {
  library.emitCheck(b, context, op, llvm::map_to_vector(op->getOperands(), [&](Value operand) {
                      return scalar(operand);
                    }));
}

void HostEmitter::emit(CallRuntimeOp op) {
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
