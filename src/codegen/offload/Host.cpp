// Decides on which side each step runs, and tells the runtime what the step reads and writes. Only
// the runtime knows which side has a buffer's contents, so it copies and waits only where it must.
//
//   plan:  a kernel that stores s;  if s[0] > 0 { ... }
//   code:  define s;  dispatch the kernel;  acquire s;  load s[0], and branch on the host
//
// A kernel that no schedule takes goes to the CPU's emitters, with a warning.

#include "codegen/offload/Host.h"

#include "codegen/host/Descriptor.h"
#include "codegen/offload/Calls.h"
#include "core/DeviceOps.h"
#include "support/Diagnostics.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SaveAndRestore.h"

namespace kina::gpu {
namespace {

bool holdsKernel(const Step &step) {
  return step.kernel || llvm::any_of(step.regions, [](const std::vector<Step> &region) {
           return llvm::any_of(region, holdsKernel);
         });
}

/// The same work, in stages that the CPU's emitters take.
Kernel adaptToHost(Kernel kernel) {
  for (Stage &stage : kernel.stages) {
    stage.isOnGpu = false;
    if (stage.kind == Stage::Kind::Contraction)
      stage.kind = Stage::Kind::ColumnReduction;
  }
  return kernel;
}

class GpuOffload : public cpu::Offload {
public:
  explicit GpuOffload(ShaderLibrary &shaders) : shaders(shaders) {}

  void enter(cpu::Library &owner, const cpu::HostFunction &entered) override {
    library = &owner;
    isOnDevice = entered.options.isOnGpu;
    function.emplace(entered);
    calls.emplace(owner, entered, buffers);
    const Plan &plan = entered.scope.plan;
    for (const Buffer &buffer : plan.buffers) {
      if (buffer.kind == Buffer::Kind::Literal) {
        int64_t bytes = staticBytes(cast<RankedTensorType>(buffer.literal.getType()));
        calls->define(&buffer, entered.scope.b.size(bytes), KINA_GPU_UNCHANGED);
      }
    }
  }

  Reg hostAddress(const Buffer *buffer) override { return calls->hostAddress(buffer); }

  void transfer(const Step &step, const Transfer &transfer, Reg bytes) override {
    if (transfer.from) {
      calls->define(transfer.to, bytes, KINA_GPU_UNDEFINED);
      calls->copy(transfer.to, transfer.from, !isInHostLoop && isOnDevice(transfer.value));
    } else if (!library->options.reuseMemory) {
      calls->define(transfer.to, bytes, KINA_GPU_POISONED);
    } else if (!llvm::is_contained(buffersOf(step.reads), transfer.to)) {
      // Otherwise the step overwrites its own input, which is already defined.
      calls->define(transfer.to, bytes, KINA_GPU_UNDEFINED);
    }
  }

  void emit(const Step &step, function_ref<void()> emitOnHost) override {
    if (step.kernel)
      emitKernel(step);
    else if (auto call = dyn_cast<CallRuntimeOp>(step.op))
      emitCall(step, call, emitOnHost);
    else if (auto move = dyn_cast<TransferOp>(step.op))
      calls->copy(placeOf(move), placeOf(move.getInput()), move.getToDevice());
    else if (isa<scf::ForOp, scf::WhileOp>(step.op) && !isInHostLoop && !holdsKernel(step))
      emitHostLoop(step.op, emitOnHost);
    else {
      if (isa<tensor::ExtractOp, tensor::InsertOp, tensor::FromElementsOp>(step.op))
        acquire(step);
      emitOnHost();
    }
  }

  void finish(cpu::Library &owner) override { describeProgram(owner, shaders, buffers); }

private:
  const Buffer *placeOf(Value value) const { return function->scope.plan.placeOf(value); }

  SmallVector<const Buffer *> buffersOf(ArrayRef<Value> values) const {
    SmallVector<const Buffer *> found;
    for (Value value : values)
      if (const Buffer *buffer = placeOf(value); buffer->kind != Buffer::Kind::Row)
        found.push_back(buffer);
    return found;
  }

  void acquire(const Step &step) {
    calls->acquire(buffersOf(step.reads), buffersOf(cpu::valuesWrittenBy(step)));
  }

  void warn(Location location, const Twine &reason) {
    std::string text = ("this runs on the host, since " + reason).str();
    if (warnings.insert(formatPlace(location) + text).second)
      emitWarning(location, text);
  }

  /// Times `emitWork` as one row of the profile.
  void profileOnHost(Location location, const Twine &description, function_ref<void()> emitWork) {
    if (!library->options.profile)
      return emitWork();
    cpu::CodeBuilder &b = function->scope.b;
    Reg start = b.callExternal("kina_rt_clock", b.getInt64Ty(), {});
    emitWork();
    b.callExternal("kina_rt_record", b.getVoidTy(),
                   {function->context, b.size(library->profiles.size()), start});
    library->profiles.push_back({(kOnHost + description).str(), formatPortablePlace(location)});
  }

  void emitKernel(const Step &step) {
    const Kernel &kernel = *step.kernel;
    bool isForDevice = kernel.stages[0].isOnGpu;
    if (isForDevice) {
      auto launch = shaders.compile(kernel, function->scope.plan);
      if (launch)
        return calls->launch(kernel, *launch);
      warn(kernel.stages[0].members[0].value.getLoc(),
           "it has no GPU kernel: " + toString(launch.takeError()));
    }
    acquire(step);
    function->launcher.launch(isForDevice ? adaptToHost(kernel) : kernel);
    if (library->options.profile)
      library->profiles.back().description.insert(0, kOnHost);
  }

  void emitCall(const Step &step, CallRuntimeOp call, function_ref<void()> emitOnHost) {
    calls->acquire(buffersOf(step.reads),
                   buffersOf(call.getLends() ? SmallVector<Value>() : cpu::valuesWrittenBy(step)));
    // The other services are effects, which belong on the host.
    if (call.getCallee() == "kina_rt_lapack") {
      StringRef routine = cast<StringAttr>(call.getStrings()[1]);
      if (isOnDevice(call.getInputs()[0]))
        warn(call.getLoc(), "LAPACK's " + routine + " has no GPU kernel");
      profileOnHost(call.getLoc(), "LAPACK's " + routine, emitOnHost);
    } else {
      emitOnHost();
    }
    if (call.getLends())
      for (Value result : call.getResults())
        calls->define(placeOf(result), function->scope.b.size(staticBytes(tensorTypeOf(result))),
                      KINA_GPU_FROM_HOST);
  }

  void emitHostLoop(Operation *loop, function_ref<void()> emitOnHost) {
    llvm::SaveAndRestore inside(isInHostLoop, true);
    auto findDeviceElements = [&](Operation *op) {
      Value tensor = isa<tensor::InsertOp>(op)    ? op->getResult(0)
                     : isa<tensor::ExtractOp>(op) ? op->getOperand(0)
                                                  : Value();
      return WalkResult(failure(tensor && isOnDevice(tensor)));
    };
    if (loop->walk(findDeviceElements).wasInterrupted())
      warn(loop->getLoc(), "it takes one element at a time");
    profileOnHost(loop->getLoc(), "loop", emitOnHost);
  }

  static constexpr const char *kOnHost = "on the host: ";

  ShaderLibrary &shaders;
  BufferTable buffers;
  llvm::StringSet<> warnings;
  cpu::Library *library = nullptr;
  /// Of the function being emitted.
  std::function<bool(Value)> isOnDevice;
  std::optional<cpu::HostFunction> function;
  std::optional<RuntimeCalls> calls;
  bool isInHostLoop = false;
};

} // namespace

std::unique_ptr<cpu::Offload> createOffload(ShaderLibrary &shaders) {
  return std::make_unique<GpuOffload>(shaders);
}

} // namespace kina::gpu
