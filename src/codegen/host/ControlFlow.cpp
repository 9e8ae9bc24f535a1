// The host function's loops and branches. The plan has given each tensor its buffer, so only
// scalars and dynamic sizes pass from one block to the next, as phis. A loop also counts its steps,
// and now and then polls the runtime, so that a caller can interrupt it.

#include "codegen/host/HostEmitter.h"

#include "llvm/IR/MDBuilder.h"

namespace kina::cpu {

HostEmitter::Carried HostEmitter::pass(ValueRange values) {
  Carried carried;
  for (Value value : values)
    carried.append(isTensor(value) ? dynamicSizesOf(value) : Carried{scalar(value)});
  return carried;
}

void HostEmitter::receive(ArrayRef<Reg> carried, ValueRange values) {
  for (Value value : values) {
    size_t count = isTensor(value) ? tensorTypeOf(value).getNumDynamicDims() : 1;
    if (isTensor(value))
      dynamicSizes[value] = Carried(carried.take_front(count));
    else
      scalars[value] = carried.front();
    carried = carried.drop_front(count);
  }
}

HostEmitter::Carried HostEmitter::meet(ArrayRef<Reg> carried, llvm::BasicBlock *source) {
  Carried phis;
  for (Reg reg : carried)
    phis.push_back(b.CreatePHI(reg->getType(), 2));
  addSource(phis, carried, source);
  return phis;
}

void HostEmitter::addSource(ArrayRef<Reg> phis, ArrayRef<Reg> carried, llvm::BasicBlock *source) {
  for (auto [phi, reg] : llvm::zip_equal(phis, carried))
    cast<llvm::PHINode>(phi)->addIncoming(reg, source);
}

HostEmitter::Carried HostEmitter::beginLoop(ArrayRef<Reg> carried, llvm::BasicBlock *head) {
  llvm::BasicBlock *before = b.GetInsertBlock();
  b.CreateBr(head);
  b.SetInsertPoint(head);
  return meet(carried, before);
}

HostEmitter::Carried HostEmitter::emitLoop(ArrayRef<Reg> start,
                                           function_ref<Reg(ArrayRef<Reg>)> test,
                                           function_ref<Carried(ArrayRef<Reg>)> body) {
  // The last to be carried is the count of steps until the next poll, negated. A poll ends an
  // inner loop and begins the next, so that no call lies among the registers that steps carry.
  Variable pace = newPace();
  Carried first(start);
  first.push_back(b.CreateLoad(b.getInt64Ty(), pace));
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

HostEmitter::Carried HostEmitter::emitRun(ArrayRef<Reg> start, Reg limit,
                                          function_ref<Carried(ArrayRef<Reg>)> body) {
  constexpr int64_t kLongestRun = 1024;
  Reg length = b.CreateBinaryIntrinsic(llvm::Intrinsic::umin, b.CreateSub(limit, start.back()),
                                       b.size(kLongestRun));
  Reg end = b.CreateAdd(start.back(), length);
  llvm::BasicBlock *head = b.newBlock();
  Carried current = beginLoop(start, head), next = body(current);
  addSource(current, next, b.GetInsertBlock());
  llvm::BasicBlock *after = b.newBlock();
  b.CreateCondBr(b.CreateICmpNE(next.back(), end), head, after);
  b.SetInsertPoint(after);
  return next;
}

Variable HostEmitter::newPace() {
  library.flags |= KINA_LIBRARY_POLLS;
  auto *type = llvm::ArrayType::get(b.getInt64Ty(), sizeof(kina_pace) / sizeof(int64_t));
  Variable pace = b.variable(type);
  llvm::IRBuilder<>(pace->getParent(), std::next(pace->getIterator()))
      .CreateStore(llvm::Constant::getNullValue(type), pace);
  return pace;
}

Reg HostEmitter::poll(Variable pace) {
  Reg stride = b.callExternal("kina_rt_poll", b.getInt64Ty(), {context, pace});
  // The steps of a shared loop leave their failure in the context.
  b.branch(b.CreateIsNull(stride),
           [&] { outer ? b.CreateRetVoid() : b.CreateRet(b.getInt32(KINA_INTERRUPTED)); });
  return stride;
}

static bool isScalarWork(const std::vector<Step> &steps) {
  return llvm::all_of(steps, [](const Step &step) {
    return step.op && step.transfers.empty() && !isa<LoopLikeOpInterface, CallRuntimeOp>(step.op) &&
           llvm::all_of(step.regions, isScalarWork);
  });
}

/// Counting towards the next poll would slow a long loop of light steps, such as a scatter's. So a
/// run of those counts as one step.
static bool takesRuns(scf::ForOp loop, const std::vector<Step> &steps) {
  constexpr unsigned kFewestSteps = 32;
  std::optional<APInt> count = loop.getStaticTripCount();
  return loop.getStep().getType().isIndex() && isOneInteger(loop.getStep()) &&
         (!count || count->uge(kFewestSteps)) && isScalarWork(steps);
}

void HostEmitter::emit(scf::ForOp loop, ArrayRef<std::vector<Step>> regions) {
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
    auto saturating = loop.getUnsignedCmp() ? llvm::Intrinsic::uadd_sat : llvm::Intrinsic::sadd_sat;
    next.push_back(knownValue(step) == 1 ? b.CreateAdd(index, step)
                                         : b.CreateBinaryIntrinsic(saturating, index, step));
    return next;
  };
  auto run = [&](ArrayRef<Reg> carried) {
    return emitRun(carried, scalar(loop.getUpperBound()), body);
  };
  bool isInRuns = !offload && takesRuns(loop, regions[0]);
  receive(isInRuns ? emitLoop(start, test, run) : emitLoop(start, test, body), loop.getResults());
}

void HostEmitter::emitSharedLoop(const Step &step) {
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

void HostEmitter::emit(scf::WhileOp loop, ArrayRef<std::vector<Step>> regions) {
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

void HostEmitter::emit(scf::IfOp branch, ArrayRef<std::vector<Step>> regions) {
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

} // namespace kina::cpu
