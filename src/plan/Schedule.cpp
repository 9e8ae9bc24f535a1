// Each value that is not fused goes, in order of preference:
//  1. into the stage that produced its last input, if it reads that stage at the same point;
//  2. into a new stage of that kernel, if it reads the kernel row by row;
//  3. beside an earlier product of the same few rows, so that threads meet once for both;
//  4. into a new kernel.
// Everything else that it needs is ready by then, since that input was the last.
//
//   y = x @ w       a new kernel
//   z = relu(y)     joins y's stage, as its epilogue
//   m = max(z, 1)   reads z by rows: a second stage
//   t = z' @ z      reads all of z: a new kernel
//
// The like-sized parts of a concatenation also share a stage, and so what they have in common.

#include "plan/Schedule.h"

#include "core/Attention.h"
#include "plan/Fusion.h"
#include "plan/RowPrograms.h"
#include "plan/Stages.h"

namespace kina {
namespace {

/// Bounds the code of one stage.
constexpr size_t kMostMembers = 48;
/// Bounds the code of one kernel, since LLVM's time grows faster than a function's length.
constexpr int64_t kMostCost = 4096;

/// Where a value is computed.
struct Origin {
  Kernel *kernel;
  unsigned stage;
  Access access;
};

/// What is known across blocks.
struct FunctionState {
  explicit FunctionState(const PlanOptions &options) : options(options) {}

  const PlanOptions &options;
  DenseSet<Value> fused;
  StageBuilder stages{fused, options};
  DenseMap<Value, Origin> origins;
  DenseSet<Value> readByOtherStage, readByOtherStep;
  SmallVector<Kernel *> kernels;
};

class BlockScheduler {
public:
  explicit BlockScheduler(FunctionState &state) : state(state), groups(1) {}

  std::vector<Step> run(Block &block) {
    for (Operation &op : block)
      place(&op);
    std::vector<Step> steps;
    for (Group &group : groups) {
      if (group.leader.op || group.leader.kernel)
        steps.push_back(std::move(group.leader));
      llvm::move(group.followers, std::back_inserter(steps));
    }
    return steps;
  }

private:
  /// A step, and the scalar work that can run as soon as it has. Scalars run early so that they do
  /// not keep their users out of earlier kernels.
  struct Group {
    Step leader;
    std::vector<Step> followers;
  };

  /// A group's leader runs first, and then its followers.
  struct Time {
    auto operator<=>(const Time &) const = default;
    Time amongFollowers() const { return {group, true}; }

    size_t group = 0;
    bool isAmongFollowers = false;
  };

  void place(Operation *op) {
    bool isScalarWork = op->getNumRegions() == 0 && !op->hasTrait<OpTrait::IsTerminator>() &&
                        !isa<CallRuntimeOp>(op) && llvm::none_of(op->getResults(), isTensor);
    if (isScalarWork)
      return placeScalarWork(op);
    if (isa<ReshapeOp>(op))
      return;
    auto constant = dyn_cast<arith::ConstantOp>(op);
    if (constant && !isa<SplatElementsAttr>(constant.getValue()))
      return;
    if (constant || isa<linalg::GenericOp, tensor::ExtractSliceOp, tensor::InsertSliceOp>(op)) {
      for (Value result : op->getResults())
        if (!state.fused.contains(result) && !state.origins.contains(result))
          placeInKernel(result);
    } else if (op->getNumResults() == 0 || !state.fused.contains(op->getResult(0))) {
      placeOnHost(op);
    }
  }

  Time readyTime(const Needs &needs) const {
    Time time = fence;
    for (Value scalar : needs.scalars)
      time = std::max(time, ready.lookup(scalar));
    for (const Read &read : needs.reads)
      time = std::max(time, ready.lookup(read.value));
    return time;
  }

  void noteRead(Step &step, Value value, Time time) {
    step.reads.push_back(value);
    lastRead[value] = std::max(lastRead[value], time);
  }

  void placeScalarWork(Operation *op) {
    Needs needs;
    if (auto extract = dyn_cast<tensor::ExtractOp>(op))
      needs = state.stages.needsOf(extract);
    else
      llvm::append_range(needs.scalars, op->getOperands());
    Time time = readyTime(needs).amongFollowers();
    Step &step = groups[time.group].followers.emplace_back();
    step.op = op;
    for (const Read &read : needs.reads) {
      noteRead(step, read.value, time);
      state.readByOtherStep.insert(read.value);
    }
    for (Value result : op->getResults())
      ready[result] = time;
    if (isa<AssertOp>(op))
      fence = time;
  }

  void placeOnHost(Operation *op) {
    Time time{groups.size()};
    Step step;
    step.op = op;
    for (Value operand : op->getOperands()) {
      if (!isTensor(operand))
        continue;
      state.readByOtherStep.insert(skipReshapes(operand));
      if (!isa<tensor::InsertOp>(op))
        noteRead(step, skipReshapes(operand), time);
    }
    for (Region &region : op->getRegions())
      step.regions.push_back(region.empty() ? std::vector<Step>()
                                            : BlockScheduler(state).run(region.front()));
    for (Value result : op->getResults())
      ready[result] = time;
    // Reads inside regions are not tracked here, so no update may move above them either.
    if (!isMemoryEffectFree(op) || op->getNumRegions())
      fence = time;
    groups.push_back({std::move(step), {}});
  }

  void placeInKernel(Value value) {
    Stage stage = state.stages.makeStage(value);
    if (joinEarlierPart(value, stage))
      return;
    Needs needs = state.stages.needsOf(value, stage.members[0].access);
    Time time = readyTime(needs);
    if (joinGradient(stage, needs, time))
      return;
    Step &leader = groups[time.group].leader;
    // The sums of a gradient are complete only when its kernel ends.
    bool isOpen = leader.kernel && !gradientPowersOf(leader.kernel->stages[0]);
    Step *last = !time.isAmongFollowers && isOpen ? &leader : nullptr;
    if (Value target = targetOf(value); target && !isUndefined(target)) {
      target = skipReshapes(target);
      state.readByOtherStep.insert(target);
      // Moving above another reader of the target would cost a copy of it.
      if (std::max(ready.lookup(target), lastRead.lookup(target)) >= time)
        last = nullptr;
    }
    if (last && !panelsOf(value) && hasRoomFor(*last, stage, needs) &&
        (joinStage(*last, stage, needs, time) || joinRows(*last, stage, needs, time)))
      return;
    if (Value rows = fewRowsOf(stage)) {
      auto [sibling, isFirst] = productsOfRows.try_emplace(rows, Time{groups.size()});
      if (Time beside = sibling->second; !isFirst && time < beside) {
        Step &step = groups[beside.group].leader;
        if ((step.kernel->stages.size() == 1 || areSideBySide(*step.kernel)) &&
            hasRoomFor(step, stage, needs))
          return append(step, std::move(stage), needs, beside);
      }
      sibling->second = Time{groups.size()};
    }
    // A small operand is packed early, or it would stand between the stages that could use it.
    // An initialiser's result keeps its place, so that weights are read one after another.
    bool runsEarly = panelsOf(value) && fitsRowProgram(value, state.options.cacheBytes) &&
                     !llvm::all_of(value.getUsers(), llvm::IsaPred<func::ReturnOp>);
    time = runsEarly ? time.amongFollowers() : Time{groups.size()};
    Step &step =
        runsEarly ? groups[time.group].followers.emplace_back() : groups.emplace_back().leader;
    step.kernel = std::make_unique<Kernel>();
    state.kernels.push_back(step.kernel.get());
    append(step, std::move(stage), needs, time);
  }

  static Operation *gradientPowersOf(const Stage &stage) {
    return stage.kind == Stage::Kind::Attention ? powersOf(stage.reduction) : nullptr;
  }

  /// The products of one attention's gradient share the kernel that computes their powers.
  bool joinGradient(Stage &stage, const Needs &needs, Time time) {
    Step &last = groups.back().leader;
    Time own{groups.size() - 1};
    Operation *powers = gradientPowersOf(stage);
    if (!powers || !last.kernel || time >= own ||
        gradientPowersOf(last.kernel->stages[0]) != powers)
      return false;
    append(last, std::move(stage), needs, own);
    return true;
  }

  bool hasRoomFor(const Step &step, const Stage &stage, const Needs &needs) const {
    int64_t cost = needs.cost;
    for (const Stage &earlier : step.kernel->stages)
      cost += earlier.pointCost + earlier.stepCost;
    if (cost > kMostCost)
      return false;
    if (!stage.isOnGpu || !step.kernel->stages[0].isOnGpu)
      return stage.isOnGpu == step.kernel->stages[0].isOnGpu;
    DenseSet<Value> tensors(llvm::from_range, step.reads);
    for (const Read &read : needs.reads)
      tensors.insert(read.value);
    for (const Stage &each : llvm::concat<const Stage>(step.kernel->stages, ArrayRef(stage)))
      for (const Member &member : each.members)
        tensors.insert(member.value);
    return tensors.size() <= state.options.mostGpuTensors;
  }

  const Origin *originIn(const Kernel &kernel, Value value) const {
    auto found = state.origins.find(value);
    return found != state.origins.end() && found->second.kernel == &kernel ? &found->second
                                                                           : nullptr;
  }

  /// How many leading dimensions the read has in common with the stage that computes the value.
  static int32_t sharedRank(const Read &read, const Origin &origin) {
    int32_t rank = 0;
    while (!targetOf(read.value)) {
      const int32_t *dim = llvm::find(origin.access, rank);
      if (dim == origin.access.end() || read.access[dim - origin.access.begin()] != rank)
        break;
      ++rank;
    }
    return rank;
  }

  bool joinStage(Step &step, const Stage &own, const Needs &needs, Time time) {
    Kernel &kernel = *step.kernel;
    const Read *latest = nullptr;
    const Origin *origin = nullptr;
    for (const Read &read : needs.reads) {
      const Origin *candidate = originIn(kernel, read.value);
      if (candidate && (!origin || candidate->stage > origin->stage)) {
        latest = &read;
        origin = candidate;
      }
    }
    if (!origin || own.reduction || targetOf(latest->value) || panelsOf(latest->value) ||
        latest->access.size() != own.domain.size())
      return false;
    unsigned stageIndex = origin->stage;
    Stage &stage = kernel.stages[stageIndex];

    Access access(own.domain.size(), -1);
    for (auto [ownDim, stageDim] : llvm::zip_equal(latest->access, origin->access))
      if (ownDim >= 0)
        access[ownDim] = stageDim;
    if (llvm::is_contained(access, -1) || stage.members.size() >= kMostMembers)
      return false;
    // A transpose of its own is faster than scattered stores, where the stage has none yet.
    if (!access.empty() && access.back() != stage.vectorDim &&
        stage.members[0].access.back() == stage.vectorDim)
      return false;

    Value value = own.members[0].value;
    return addMember(step, stageIndex, {value, access}, state.stages.needsOf(value, access), time);
  }

  /// False unless what the member reads of its kernel is ready at each point of that stage.
  bool addMember(Step &step, unsigned stageIndex, const Member &member, const Needs &needs,
                 Time time) {
    Kernel &kernel = *step.kernel;
    for (const Read &read : needs.reads) {
      const Origin *source = originIn(kernel, read.value);
      if (source &&
          (source->stage == stageIndex ? targetOf(read.value) || read.access != source->access
                                       : source->stage > stageIndex || areSideBySide(kernel) ||
                                             sharedRank(read, *source) < kernel.sharedRank))
        return false;
    }
    Stage &stage = kernel.stages[stageIndex];
    stage.members.push_back(member);
    stage.pointCost += needs.cost;
    record(step, stageIndex, member, needs, time);
    return true;
  }

  /// Whether two updates of one shape are known to write different elements.
  static bool areApart(tensor::InsertSliceOp one, tensor::InsertSliceOp other) {
    return llvm::any_of(llvm::seq(one.getStaticSizes().size()), [&](size_t dim) {
      auto isKnown = [&](tensor::InsertSliceOp each) {
        return !each.isDynamicOffset(dim) && !each.isDynamicSize(dim) &&
               each.getStaticStrides()[dim] == 1;
      };
      return isKnown(one) && isKnown(other) &&
             std::abs(one.getStaticOffset(dim) - other.getStaticOffset(dim)) >=
                 std::max(one.getStaticSize(dim), other.getStaticSize(dim));
    });
  }

  /// Lets an update join the stage of the update that it continues.
  bool joinEarlierPart(Value value, const Stage &own) {
    auto insert = value.getDefiningOp<tensor::InsertSliceOp>();
    auto earlier = insert ? insert.getDest().getDefiningOp<tensor::InsertSliceOp>() : nullptr;
    if (!earlier || !state.options.isHostOnly || !earlier->hasOneUse() ||
        earlier->getBlock() != insert->getBlock() || sizesOf(earlier.getSource()) != own.domain)
      return false;
    Origin origin = state.origins.at(earlier);
    Time time = ready.at(earlier);
    Needs needs = state.stages.needsOf(value, origin.access);
    const Stage &stage = origin.kernel->stages[origin.stage];
    // A transposing stage would be slow for a part that is read by rows, and the other way round.
    if (time.isAmongFollowers || readyTime(needs) > time || stage.members.size() >= kMostMembers ||
        stage.blockDim != own.blockDim)
      return false;
    for (auto part = earlier; part && originIn(*origin.kernel, part);
         part = part.getDest().getDefiningOp<tensor::InsertSliceOp>())
      if (!areApart(part, insert))
        return false;
    // The results of one generic share its body.
    if (Operation *maker = insert.getSource().getDefiningOp();
        maker && maker == earlier.getSource().getDefiningOp())
      needs.cost = 1;
    Step &step = groups[time.group].leader;
    return hasRoomFor(step, own, needs) &&
           addMember(step, origin.stage, {value, origin.access}, needs, time);
  }

  bool joinRows(Step &step, Stage &stage, const Needs &needs, Time time) {
    Kernel &kernel = *step.kernel;
    int32_t rank = stage.domain.size();
    for (const Read &read : needs.reads)
      if (const Origin *origin = originIn(kernel, read.value))
        rank = std::min(rank, sharedRank(read, *origin));
    rank = chooseSharedRank(kernel, stage, rank, state.options.cacheBytes);
    if ((rank == 0 && !fitOneWorkgroup(kernel, stage)) || kernel.stages.size() >= kMostMembers)
      return false;
    kernel.sharedRank = rank;
    append(step, std::move(stage), needs, time);
    return true;
  }

  void append(Step &step, Stage stage, const Needs &needs, Time time) {
    Kernel &kernel = *step.kernel;
    (stage.reduction ? stage.stepCost : stage.pointCost) = needs.cost;
    kernel.stages.push_back(std::move(stage));
    for (const Member &member : kernel.stages.back().members)
      record(step, kernel.stages.size() - 1, member, needs, time);
  }

  void record(Step &step, unsigned stage, const Member &member, const Needs &needs, Time time) {
    Kernel &kernel = *step.kernel;
    for (const Read &read : needs.reads) {
      const Origin *origin = originIn(kernel, read.value);
      if (!origin) {
        state.readByOtherStep.insert(read.value);
        kernel.reads.push_back({read.value, read.access, stage});
        noteRead(step, read.value, time);
      } else if (origin->stage != stage) {
        state.readByOtherStage.insert(read.value);
      }
    }
    state.origins[member.value] = {&kernel, stage, member.access};
    ready[member.value] = time;
  }

  FunctionState &state;
  /// The first group has no leader: it holds the scalar work that needs nothing from this block.
  std::deque<Group> groups;
  DenseMap<Value, Time> ready, lastRead;
  /// The last kernel that began with a product of each few rows.
  DenseMap<Value, Time> productsOfRows;
  /// Nothing moves above a check or an effect.
  Time fence;
};

bool fitsRowScratch(const Kernel &kernel, const Member &member) {
  ArrayRef<int64_t> shape = tensorTypeOf(member.value).getShape();
  return !ShapedType::isDynamicShape(shape.drop_front(kernel.sharedRank)) &&
         llvm::equal(ArrayRef(member.access).take_front(kernel.sharedRank),
                     identityAccess(kernel.sharedRank));
}

} // namespace

std::vector<Step> schedule(func::FuncOp function, const PlanOptions &options,
                           DenseSet<Value> &rowLocals) {
  FunctionState state(options);
  state.fused = chooseFusedValues(function, options);
  std::vector<Step> steps = BlockScheduler(state).run(function.front());
  for (Kernel *kernel : state.kernels) {
    for (Stage &stage : kernel->stages) {
      for (const Member &member : stage.members) {
        bool leavesKernel = targetOf(member.value) || state.readByOtherStep.contains(member.value);
        if (!leavesKernel && !state.readByOtherStage.contains(member.value))
          continue;
        stage.stores.push_back(member);
        if (!leavesKernel && fitsRowScratch(*kernel, member))
          rowLocals.insert(member.value);
      }
    }
  }
  return steps;
}

} // namespace kina
