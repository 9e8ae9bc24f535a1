#include "codegen/kernel/gpu/Nvidia.h"

namespace kina::gpu::nvidia {

/// Its results are operands `$0` on. With `updates`, they start as the first of `operands`, which
/// are numbered after them all the same.
static Regs assemble(Code &code, const Twine &text, ArrayRef<Reg> operands = {}, Type type = {},
                     int64_t resultCount = 0, bool updates = false) {
  Reg all = code.append(Opcode::Assembly, type, operands, updates);
  all.source()->attribute = code.types.getStringAttr(text);
  all.source()->length = resultCount;
  if (resultCount == 1)
    return {all};
  return llvm::map_to_vector<4>(llvm::seq(resultCount),
                                [&](int64_t i) { return component(all, i); });
}

static Regs update(const Twine &text, ArrayRef<Reg> values, ArrayRef<Reg> others) {
  return assemble(values[0].code(), text, llvm::to_vector(llvm::concat<const Reg>(values, others)),
                  values[0].type(), int64_t(values.size()), /*updates=*/true);
}

/// Such as "{$4, $5}".
static std::string listOf(size_t first, size_t count) {
  auto names = llvm::map_range(llvm::seq(first, first + count),
                               [](size_t i) { return "$" + std::to_string(i); });
  return "{" + llvm::join(llvm::to_vector(names), ", ") + "}";
}

/// Such as "k16", and ".f32.bf16.bf16".
static std::string depthOf(Factors factors) {
  return "k" + std::to_string(32 / bytesOf(factors[0]));
}
static StringRef sumOf(Factors factors) { return bytesOf(factors[0]) == 1 ? ".s32" : ".f32"; }
static std::string typesOf(Factors factors) {
  constexpr StringRef kNames[] = {".s8", ".u8", ".bf16", ".f16", ".tf32"};
  return (sumOf(factors) + kNames[int(factors[0])] + kNames[int(factors[1])]).str();
}

Reg addressOf(Reg pointer) {
  Code &code = pointer.code();
  bool isShared = pointer.operand(0).is(Opcode::Shared);
  return code.make(Opcode::Address, code.types.getIntegerType(isShared ? 32 : 64), pointer);
}

Reg uniform(Reg word) {
  return assemble(word.code(), "shfl.sync.idx.b32 $0, $1, 0, 31, -1;", word, word.type(), 1)[0];
}

Reg roundToTf32(Reg bits) {
  return assemble(bits.code(), "cvt.rna.tf32.f32 $0, $1;", bits, bits.type(), 1)[0];
}

void startCopy(Reg address, Reg pointer, Reg isWanted) {
  Regs operands{address, addressOf(pointer)};
  if (isWanted)
    operands.push_back(select(isWanted, 16, 0));
  assemble(address.code(),
           Twine("cp.async.cg.shared.global [$0], [$1], 16") + (isWanted ? ", $2;" : ";"),
           operands);
}

void endCopyGroup(Code &code) { assemble(code, "cp.async.commit_group;"); }

void awaitCopyGroups(Code &code, int64_t leavingLatest) {
  assemble(code, "cp.async.wait_group " + Twine(leavingLatest) + ";");
}

Regs loadFragments(Reg address, bool transposes) {
  return assemble(address.code(),
                  Twine("ldmatrix.sync.aligned.m8n8.x4") + (transposes ? ".trans" : "") +
                      ".shared.b16 " + listOf(0, 4) + ", [$4];",
                  address, address.type(), 4);
}

Regs multiplyInWarp(Factors factors, ArrayRef<Reg> sums, ArrayRef<Reg> left, ArrayRef<Reg> right) {
  return update("mma.sync.aligned.m16n8" + depthOf(factors) + ".row.col" + typesOf(factors) +
                    sumOf(factors) + " " + listOf(0, 4) + ", " + listOf(8, 4) + ", " +
                    listOf(12, 2) + ", " + listOf(0, 4) + ";",
                sums, llvm::to_vector(llvm::concat<const Reg>(left, right)));
}

Reg describeBlock(Reg address, int64_t panelBytes) {
  // The fields count 16 bytes: the start, the step to the next panel, the step to the next eight
  // rows. The top two bits choose the swizzle.
  constexpr int64_t kEightRows = 8 * 128, kWidestSwizzle = int64_t(1) << 30;
  Code &code = address.code();
  Reg low = (address >> 4) + (panelBytes >> 4 << 16),
      high = code.word(kEightRows >> 4 | kWidestSwizzle);
  return bitcast(vectorOf({low, high}), code.types.getI64Type());
}

Regs beginProducts(ArrayRef<Reg> sums) { return update("wgmma.fence.sync.aligned;", sums, {}); }

Regs startProduct(Factors factors, ArrayRef<Reg> sums, bool accumulates, ArrayRef<Reg> fragments,
                  SharedFactor left, SharedFactor right) {
  size_t count = sums.size();
  Regs operands = fragments.empty() ? Regs{left.descriptor} : Regs(fragments);
  std::string text =
      llvm::formatv("wgmma.mma_async.sync.aligned.m64n{0}{1}{2} {3}, {4}, ${5}, {6}", 2 * count,
                    depthOf(factors), typesOf(factors), listOf(0, count),
                    fragments.empty() ? "$" + std::to_string(2 * count) : listOf(2 * count, 4),
                    2 * count + operands.size(), int(accumulates));
  operands.push_back(right.descriptor);
  // Floats have a sign for each factor, and 16-bit ones in shared memory a direction.
  if (bytesOf(factors[0]) > 1)
    text += ", 1, 1";
  if (bytesOf(factors[0]) == 2 && fragments.empty())
    text += left.runsAlongDepth ? ", 0" : ", 1";
  if (bytesOf(factors[0]) == 2)
    text += right.runsAlongDepth ? ", 0" : ", 1";
  return update(text + ";", sums, operands);
}

void endProductGroup(Code &code) { assemble(code, "wgmma.commit_group.sync.aligned;"); }

Regs awaitProductGroups(Code &code, int64_t leavingLatest, ArrayRef<Reg> sums) {
  std::string text = llvm::formatv("wgmma.wait_group.sync.aligned {0};", leavingLatest);
  return sums.empty() ? assemble(code, text) : update(text, sums, {});
}

void fenceSharedWrites(Code &code) { assemble(code, "fence.proxy.async.shared::cta;"); }

void initializeArrival(Reg arrival, int64_t count) {
  assemble(arrival.code(), "mbarrier.init.shared::cta.b64 [$0], " + Twine(count) + ";", arrival);
}

void arrive(Reg arrival) {
  assemble(arrival.code(), "mbarrier.arrive.shared::cta.b64 _, [$0];", arrival);
}

void expectBytes(Reg arrival, int64_t bytes) {
  assemble(arrival.code(),
           "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], " + Twine(bytes) + ";", arrival);
}

void startTileCopy(Reg address, Reg map, ArrayRef<Reg> coordinates, Reg arrival) {
  Regs operands{address, map, arrival};
  llvm::append_range(operands, coordinates);
  assemble(address.code(),
           "cp.async.bulk.tensor." + Twine(coordinates.size()) +
               "d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1, " +
               listOf(3, coordinates.size()) + "], [$2];",
           operands);
}

void awaitArrival(Reg arrival, Reg use) {
  assemble(arrival.code(),
           "{\n\t.reg .pred isDone;\nwait:\n\tmbarrier.try_wait.parity.shared::cta.b64 isDone, "
           "[$0], $1;\n"
           "\t@!isDone bra wait;\n\t}",
           {arrival, arrival.code().word(use) & 1});
}

void addCopier(ShaderCode &code, function_ref<void()> body) {
  constexpr int64_t kRegistersInCore = 64 << 10, kFewestRegisters = 24;
  int64_t squads = code.groupSize / kSquadSize;
  code.shader.groupSize += kSquadSize;
  code.shader.groupsPerCore = 1;
  int64_t atStart = kRegistersInCore / code.shader.groupSize / 8 * 8,
          raised = (atStart + (atStart - kFewestRegisters) / squads) / 8 * 8;
  Reg invocation = code.input(Input::Invocation);
  code.when(equal(uniform(invocation / kSquadSize), squads), [&] {
    assemble(code, "setmaxnreg.dec.sync.aligned.u32 " + Twine(kFewestRegisters) + ";");
    code.when(equal(invocation, code.groupSize), body);
    assemble(code, "exit;");
  });
  assemble(code, "setmaxnreg.inc.sync.aligned.u32 " + Twine(raised) + ";");
}

// Barrier 0 is the whole workgroup's.
void awaitTurn(Reg squad) {
  assemble(squad.code(), "bar.sync $0, " + Twine(2 * kSquadSize) + ";", squad + 1);
}

void passTurnTo(Reg squad) {
  assemble(squad.code(), "bar.arrive $0, " + Twine(2 * kSquadSize) + ";", squad + 1);
}

void awaitEarlierKernels(ShaderCode &code) {
  assemble(code, "griddepcontrol.launch_dependents;");
  assemble(code, "griddepcontrol.wait;");
  code.shader.waitsForEarlier = true;
}

} // namespace kina::gpu::nvidia
