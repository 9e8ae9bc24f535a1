// What the parts of the host function's emitter share. Host.cpp has its buffers and steps, and
// ControlFlow.cpp its loops and branches.
#pragma once

#include "codegen/host/Descriptor.h"
#include "codegen/host/Offload.h"
#include "core/WeightOps.h"
#include "kina/generated.h"

namespace kina::cpu {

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

  void run(func::FuncOp function, const PlanOptions &options);
  Reg scalar(Value value) override;
  bool isReadOnly(const Buffer * /*buffer*/) const override { return false; }
  Reg address(const Buffer *buffer) override;

private:
  /// What a loop or branch passes on: its scalars, and its tensors' dynamic sizes.
  using Carried = SmallVector<Reg>;

  Reg pointerAt(Reg base, int64_t offset);
  Variable pointerTo(const Buffer *buffer);
  void placeSwappedBuffers(Buffer::Kind kind);
  SmallVector<Reg> dynamicSizesOf(Value tensor);
  void reportDynamicResults(ValueRange values);
  /// Negative if a size is, or if their product overflows.
  Reg bytesOf(Value tensor);
  void transfer(const Step &step, const Transfer &transfer);
  void copyDonations();
  void copyOrPoison(const Transfer &transfer, Reg bytes);
  void emitStep(const Step &step);
  void emitSteps(const std::vector<Step> &steps);
  void emitScalar(Operation *op);
  Indices indicesOf(ValueRange values);
  void emit(tensor::DimOp op);
  void emit(tensor::ExtractOp op);
  void emit(tensor::InsertOp op);
  void emit(tensor::FromElementsOp op);
  void emit(RowOp op);
  Reg integerArray(ValueRange values);
  void emit(AssertOp op);
  void emit(CallRuntimeOp op);

  Carried pass(ValueRange values);
  void receive(ArrayRef<Reg> carried, ValueRange values);
  /// Starts the current block with phis for what `source` passes to it. LLVM would make the same
  /// of variables, but walks the rest of the function for each one.
  Carried meet(ArrayRef<Reg> carried, llvm::BasicBlock *source);
  static void addSource(ArrayRef<Reg> phis, ArrayRef<Reg> carried, llvm::BasicBlock *source);
  /// Goes on in `head`, with phis for `carried`.
  Carried beginLoop(ArrayRef<Reg> carried, llvm::BasicBlock *head);
  /// Gives what is carried when `test` fails. `body` gives what the next step starts from.
  Carried emitLoop(ArrayRef<Reg> start, function_ref<Reg(ArrayRef<Reg>)> test,
                   function_ref<Carried(ArrayRef<Reg>)> body);
  /// At least one step, and at most until the counter, which is carried last, reaches `limit`.
  Carried emitRun(ArrayRef<Reg> start, Reg limit, function_ref<Carried(ArrayRef<Reg>)> body);
  Variable newPace();
  Reg poll(Variable pace);
  /// The counter is carried last.
  void emit(scf::ForOp loop, ArrayRef<std::vector<Step>> regions);
  /// Such a loop counts from 0 in steps of 1, and its carries keep their buffers and their sizes.
  void emitSharedLoop(const Step &step);
  void emit(scf::WhileOp loop, ArrayRef<std::vector<Step>> regions);
  void emit(scf::IfOp branch, ArrayRef<std::vector<Step>> regions);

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

} // namespace kina::cpu
