// The records here follow kina/abi.h and kina/generated.h field by field.
#include "codegen/host/Descriptor.h"

#include "codegen/host/Sizes.h"
#include "core/Expectations.h"
#include "core/State.h"
#include "kina/generated.h"
#include "support/TensorFiles.h"

#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"

namespace kina::cpu {
namespace {

bool readsElements(func::FuncOp function, unsigned argument) {
  return function &&
         !llvm::all_of(function.getArgument(argument).getUsers(), llvm::IsaPred<tensor::DimOp>);
}

uint32_t flagsOf(const EntryCode &entry, unsigned argument) {
  const Parameter &parameter = entry.signature->arguments[argument];
  if (parameter.isState)
    return KINA_PARAMETER_STATE |
           (func::FuncOp(entry.function).getArgAttr(argument, kZeroedAttr) ? KINA_PARAMETER_ZEROED
                                                                           : 0);
  if (!parameter.isConstant)
    return 0;
  return KINA_PARAMETER_CONSTANT |
         (readsElements(entry.initializer, argument) ? KINA_PARAMETER_READ_BY_BINDING : 0) |
         (readsElements(entry.function, argument) ? KINA_PARAMETER_READ_BY_CALLS : 0);
}

std::string listFeatures(const CpuTarget &target) {
  llvm::Triple triple(target.triple);
  std::string unused, list = ",";
  std::unique_ptr<llvm::MCSubtargetInfo> subtarget(
      llvm::TargetRegistry::lookupTarget(triple, unused)
          ->createMCSubtargetInfo(triple, target.cpu, target.features));
  for (const llvm::SubtargetFeatureKV &feature : subtarget->getEnabledProcessorFeatures())
    list += std::string(feature.Key) + ",";
  return list;
}

class Describer {
public:
  explicit Describer(Library &library)
      : library(library), b(library.module.getContext()),
        null(llvm::ConstantPointerNull::get(b.getPtrTy())) {}

  llvm::Constant *program(ArrayRef<EntryCode> entries) {
    auto codes = llvm::map_to_vector(entries, [&](const EntryCode &entry) {
      return record({orNull(entry.initialize), entry.run,
                     orNull(emitSizeFunction(library, entry.function, *entry.signature)),
                     llvm::all_of(entry.resultSlots, [](int64_t slot) { return slot < 0; })
                         ? null
                         : numbers<int64_t>(entry.resultSlots),
                     numbers<int64_t>(entry.preparedBytes), usesGpu() ? placesOf(entry) : null,
                     b.getInt64(entry.preparedBytes.size())});
    });
    auto kernels = llvm::map_to_vector(library.profiles, [&](const KernelProfile &profile) {
      return record({library.text(profile.description), library.text(profile.location),
                     b.getInt64(profile.flops), b.getInt64(profile.bytes), b.getInt64(0),
                     b.getInt64(0)});
    });
    bool hasWeights = llvm::any_of(entries, [](const EntryCode &entry) {
      return llvm::any_of(entry.signature->arguments,
                          [](const Parameter &each) { return each.isConstant || each.isState; });
    });
    std::string suffix = library.options.profile ? "_traced" : "";
    bool isParallel = library.module.getFunction("kina_rt_parallel" + suffix) ||
                      library.module.getFunction("kina_rt_share_loop" + suffix);
    return record({interface(entries), array(codes), array(kernels),
                   library.text(listFeatures(library.target.cpu)),
                   isParallel ? runtime("start_workers") : null,
                   hasWeights ? runtime("weights_reader") : null,
                   usesGpu() ? runtime("copy_on_device") : null, b.getInt64(kernels.size()),
                   b.getInt64(library.slotCount)});
  }

private:
  bool usesGpu() const {
    return library.flags & (KINA_LIBRARY_USES_VULKAN | KINA_LIBRARY_USES_CUDA);
  }

  llvm::Constant *placesOf(const EntryCode &entry) {
    func::FuncOp function = entry.function;
    SmallVector<uint8_t> isReadOnDevice;
    for (int64_t i : llvm::seq<int64_t>(function.getNumArguments()))
      isReadOnDevice.push_back(library.readOnDevice.contains({function, i}));
    return numbers<uint8_t>(isReadOnDevice);
  }

  llvm::Constant *interface(ArrayRef<EntryCode> entries) {
    auto described =
        llvm::map_to_vector(entries, [&](const EntryCode &entry) { return describe(entry); });
    bool saves = library.module.getFunction("kina_rt_save");
    SmallVector<llvm::Constant *> fields = {
        b.getInt32(KINA_FORMAT_VERSION),
        b.getInt32(sizeof(kina_library)),
        array(described),
        b.getInt32(entries.size()),
        b.getInt32(library.flags | (saves ? 0 : KINA_LIBRARY_SAVES_NOTHING)),
        library.text(library.target.cpu.triple),
        library.text(library.target.cpu.cpu),
        b.getInt64(library.arenaBytes),
        b.getInt64(library.scratchBytes)};
    for (StringRef name : {"create", "bind_constants", "result_sizes", "call", "destroy",
                           "error_message", "profile"})
      fields.push_back(runtime(name));
    for (StringRef name : {"open_device", "bind_placed", "call_placed", "device_allocate",
                           "device_free", "upload", "download", "wait"})
      fields.push_back(usesGpu() ? runtime(name) : null);
    for (StringRef name : {"read_state", "write_state", "reset_state", "has_lost_state"})
      fields.push_back(runtime(name));
    fields.push_back(library.text(expectationsOf(entries.front().function->getParentOp())));
    return record(fields);
  }

  llvm::Constant *describe(const EntryCode &entry) {
    const Signature &signature = *entry.signature;
    std::vector<SmallVector<int32_t>> symbols = findSizeSymbols(entry.function, signature);
    SmallVector<llvm::Constant *> arguments, results;
    for (auto [i, argument] : llvm::enumerate(signature.arguments))
      arguments.push_back(describe(argument, symbols[i], flagsOf(entry, i)));
    for (auto [i, result] : llvm::enumerate(signature.results))
      results.push_back(describe(result, symbols[arguments.size() + i], 0));
    return record({library.text(signature.name), array(arguments), array(results),
                   b.getInt32(arguments.size()), b.getInt32(results.size()), null, null});
  }

  llvm::Constant *describe(const Parameter &parameter, ArrayRef<int32_t> symbols, uint32_t flags) {
    const TensorSpec &type = parameter.type;
    if (!parameter.isSignless && isSignedInteger(type.element))
      flags |= KINA_PARAMETER_SIGNED;
    return record({library.text(parameter.name), numbers<int64_t>(type.sizes), numbers(symbols),
                   b.getInt64(byteSizeOf(type).value_or(KINA_DYNAMIC)),
                   b.getInt32(type.sizes.size()), b.getInt32(type.element), b.getInt32(flags),
                   b.getInt32(parameter.donatedTo.value_or(-1)), null, null});
  }

  /// Only its address is taken, so its type does not matter.
  llvm::Constant *runtime(StringRef name) {
    return cast<llvm::Constant>(
        library.module.getOrInsertFunction(("kina_rt_" + name).str(), b.getVoidTy()).getCallee());
  }

  static llvm::Constant *record(ArrayRef<llvm::Constant *> fields) {
    return llvm::ConstantStruct::getAnon(fields);
  }

  llvm::Constant *array(ArrayRef<llvm::Constant *> items) {
    if (items.empty())
      return null;
    return library.global(
        llvm::ConstantArray::get(llvm::ArrayType::get(items[0]->getType(), items.size()), items));
  }

  template <typename T>
  llvm::Constant *numbers(ArrayRef<T> values) {
    return values.empty() ? null
                          : library.global(llvm::ConstantDataArray::get(b.getContext(), values));
  }

  llvm::Constant *orNull(llvm::Constant *pointer) const { return pointer ? pointer : null; }

  Library &library;
  llvm::IRBuilder<> b;
  llvm::Constant *null;
};

using VisitUse = function_ref<void(const Buffer *, bool isWritten)>;

void forEachUse(const Plan &plan, const Step &step, VisitUse visit) {
  for (Value value : step.reads)
    visit(plan.placeOf(value), false);
  for (const Transfer &transfer : step.transfers) {
    visit(transfer.from, false);
    visit(transfer.to, true);
  }
  for (Value value : valuesWrittenBy(step))
    visit(plan.placeOf(value), true);
  for (const std::vector<Step> &region : step.regions)
    for (const Step &inner : region)
      forEachUse(plan, inner, visit);
}

} // namespace

void describeLibrary(Library &library, ArrayRef<EntryCode> entries) {
  library.defineForRuntime("kina_rt_program", Describer(library).program(entries));
}

DenseMap<const Step *, SmallVector<int64_t>>
findLastUses(const Plan &plan, func::FuncOp initializer, const Signature &signature) {
  size_t declared = signature.arguments.size();
  SmallVector<const Step *> last(declared + plan.results.size(), &plan.steps.back());
  for (const Step &step : plan.steps) {
    forEachUse(plan, step, [&](const Buffer *buffer, bool isWritten) {
      if (buffer && buffer->kind == Buffer::Kind::Argument)
        last[buffer->place] = &step;
      else if (buffer && buffer->kind == Buffer::Kind::Result && isWritten)
        last[declared + buffer->place] = &step;
    });
  }
  DenseMap<const Step *, SmallVector<int64_t>> positions;
  for (auto [position, step] : llvm::enumerate(last))
    if (position >= declared ||
        (signature.arguments[position].isConstant && readsElements(initializer, position)))
      positions[step].push_back(int64_t(position));
  return positions;
}

const Step *findFirstChangeOfState(const Plan &plan, const Signature &signature) {
  DenseSet<std::pair<Buffer::Kind, int64_t>> state;
  for (auto [position, argument] : llvm::enumerate(signature.arguments)) {
    if (argument.isState) {
      state.insert({Buffer::Kind::Argument, position});
      state.insert({Buffer::Kind::Result, *argument.donatedTo});
    }
  }
  if (state.empty())
    return nullptr;
  for (const Step &step : plan.steps) {
    bool changes = false;
    forEachUse(plan, step, [&](const Buffer *buffer, bool isWritten) {
      changes |= isWritten && buffer && state.contains({buffer->kind, buffer->place});
    });
    if (changes)
      return &step;
  }
  return nullptr;
}

SmallVector<Value> valuesWrittenBy(const Step &step) {
  if (!step.kernel)
    return llvm::filter_to_vector<6>(ValueRange(step.op->getResults()), isTensor);
  SmallVector<Value> values;
  for (const Stage &stage : step.kernel->stages)
    for (const Member &store : stage.stores)
      values.push_back(store.value);
  return values;
}

} // namespace kina::cpu
