#include "codegen/host/Backend.h"

#include "codegen/host/Avx512Faults.h"
#include "codegen/lower/LlvmPasses.h"
#include "support/Thread.h"

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/RuntimeLibcallInfo.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/CodeGen/MachineModuleInfo.h"
#include "llvm/CodeGen/Passes.h"
#include "llvm/CodeGen/TargetPassConfig.h"
#include "llvm/IR/Dominators.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Transforms/Utils/Cloning.h"

#include <list>

namespace kina::cpu {

/// The emitters have already vectorised and unrolled. LLVM's O3 takes twenty times as long as this,
/// for code that is no faster.
constexpr llvm::StringLiteral kPasses =
    "function(mem2reg,early-cse,adce,simplifycfg,loop-mssa(licm))";

/// Below this many instructions, a second thread does not repay its copy of the module.
constexpr size_t kFewestInstructionsPerThread = 1500;

static std::unique_ptr<llvm::TargetMachine> makeMachine(const CpuTarget &target) {
  llvm::Triple triple(target.triple);
  std::string unused;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, unused)
          ->createTargetMachine(triple, target.cpu, target.features, llvm::TargetOptions(),
                                llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::Default));
}

void configureModule(llvm::Module &module, const CpuTarget &target) {
  module.setTargetTriple(llvm::Triple(target.triple));
  module.setDataLayout(makeMachine(target)->createDataLayout());
}

/// Instruction selection takes time in the square of a block's length. No tuned loop is this long.
static void splitLongBlocks(llvm::Function &function) {
  constexpr size_t kLongestBlock = 4000, kPieceLength = 400;
  SmallVector<llvm::Instruction *> cuts;
  for (llvm::BasicBlock &block : function) {
    if (block.size() <= kLongestBlock)
      continue;
    size_t length = 0;
    for (llvm::Instruction &instruction : llvm::reverse(block)) {
      if (isa<llvm::AllocaInst, llvm::PHINode>(instruction))
        break;
      if (++length % kPieceLength == 0)
        cuts.push_back(&instruction);
    }
  }
  // LLVM joins the pieces again unless their addresses are taken.
  for (llvm::Instruction *cut : cuts)
    llvm::BlockAddress::get(cut->getParent()->splitBasicBlock(cut));
}

/// For each loop, LLVM gathers the conditions that lead to it, back through all the loops before
/// it, until it meets a block that has two ways in. So a long row of loops gets such a block now
/// and then, from a branch whose sides are the same. A later pass of LLVM's removes it.
static void separateLoops(llvm::Function &function) {
  constexpr size_t kFewestBlocks = 512, kLongestRow = 4;
  if (function.size() < kFewestBlocks)
    return;
  llvm::LoopInfo loops((llvm::DominatorTree(function)));
  DenseMap<llvm::Loop *, size_t> childCounts;
  for (llvm::Loop *loop : loops.getLoopsInPreorder()) {
    llvm::BasicBlock *before = loop->getLoopPreheader();
    if (++childCounts[loop->getParentLoop()] % kLongestRow != 0 || !before)
      continue;
    llvm::BasicBlock *meeting = before->splitBasicBlock(before->getTerminator());
    before->getTerminator()->eraseFromParent();
    llvm::BranchInst::Create(meeting, meeting, llvm::ConstantInt::getTrue(function.getContext()),
                             before);
  }
}

/// LLVM's usual code generation, less its instruction schedulers. They move a tile's loads early
/// and so spill its accumulators, and the processor reorders well enough by itself.
static void emitMachineCode(llvm::Module &module, llvm::TargetMachine &machine,
                            llvm::raw_pwrite_stream &out, llvm::CodeGenFileType type,
                            FoldedTernaryLogic &ternaryLogic) {
  PassesWithoutEvexCompression passes;
  llvm::TargetPassConfig *config = machine.createPassConfig(passes);
  auto *info = new llvm::MachineModuleInfoWrapperPass(&machine);
  config->setDisableVerify(true);

  config->disablePass(&llvm::MachineSchedulerID);
  // The late one is harmless, and only Arm has cores that need it.
  if (machine.getTargetTriple().isX86())
    config->disablePass(&llvm::PostRASchedulerID);
  // This one regroups a tile's integer sums into trees, which spill too.
  config->disablePass(&llvm::MachineCombinerID);
  // Unless it is told what libc has, LLVM makes a loop over bytes of a memset or a memcpy.
  passes.add(new llvm::RuntimeLibraryInfoWrapper(machine.getTargetTriple()));
  passes.add(config);
  passes.add(info);
  config->addISelPasses();
  machine.setO0WantsFastISel(false);
  passes.add(ternaryLogic.createFinder());
  config->addMachinePasses();
  config->setInitialized();
  machine.addAsmPrinter(passes, out, nullptr, type, info->getMMI().getContext());
  passes.add(llvm::createFreeMachineFunctionPass());
  passes.run(module);
}

static std::string compile(llvm::Module &module, const CpuTarget &target, CodeFormat format) {
  std::unique_ptr<llvm::TargetMachine> machine = makeMachine(target);
  runLlvmPasses(kPasses, module, *machine);
  SmallVector<char, 0> output;
  llvm::raw_svector_ostream out(output);
  if (format == CodeFormat::LlvmIr) {
    out << module;
    return out.str().str();
  }
  llvm::for_each(module, splitLongBlocks);
  llvm::for_each(module, separateLoops);
  auto type = format == CodeFormat::Object ? llvm::CodeGenFileType::ObjectFile
                                           : llvm::CodeGenFileType::AssemblyFile;
  FoldedTernaryLogic ternaryLogic;
  do {
    output.clear();
    emitMachineCode(module, *machine, out, type, ternaryLogic);
  } while (ternaryLogic.markSuspects());
  return out.str().str();
}

/// Shares the kernels out by size. The first share also has everything else.
static SmallVector<DenseSet<const llvm::GlobalValue *>> shareKernels(const Library &library) {
  SmallVector<std::pair<size_t, llvm::Function *>> bySize;
  size_t kernelTotal = 0;
  for (llvm::Function *kernel : library.kernels) {
    bySize.emplace_back(kernel->getInstructionCount(), kernel);
    kernelTotal += bySize.back().first;
  }
  llvm::sort(bySize, [](auto left, auto right) { return left.first > right.first; });
  size_t count =
      std::clamp<size_t>(std::min(kernelTotal / kFewestInstructionsPerThread, bySize.size()), 1,
                         std::max(library.options.compileThreads, 1U));
  SmallVector<DenseSet<const llvm::GlobalValue *>> shares(count);
  SmallVector<size_t> loads(count);
  loads[0] = (library.module.getInstructionCount() - kernelTotal) / 4;
  for (auto [size, kernel] : bySize) {
    size_t *lightest = llvm::min_element(loads);
    *lightest += size;
    shares[lightest - loads.begin()].insert(kernel);
  }
  return shares;
}

std::vector<std::string> compileLibrary(Library &library) {
  const CpuTarget &target = library.target.cpu;
  if (library.options.format != CodeFormat::Object)
    return {compile(library.module, target, library.options.format)};

  auto shares = shareKernels(library);
  std::vector<std::string> objects(shares.size());
  std::list<Thread> threads;
  for (size_t share = 1; share < shares.size(); ++share) {
    // A context serves one thread, so the share crosses over as bitcode.
    llvm::ValueToValueMapTy mapping;
    std::unique_ptr<llvm::Module> part =
        llvm::CloneModule(library.module, mapping, [&](const llvm::GlobalValue *value) {
          return shares[share].contains(value);
        });
    std::string bitcode;
    llvm::raw_string_ostream out(bitcode);
    llvm::WriteBitcodeToFile(*part, out);
    threads.emplace_back([&objects, &target, share, bitcode = std::move(bitcode)] {
      llvm::LLVMContext context;
      auto module = llvm::cantFail(
          llvm::parseBitcodeFile(llvm::MemoryBufferRef(bitcode, "kernels"), context));
      objects[share] = compile(*module, target, CodeFormat::Object);
    });
    for (llvm::Function *kernel : library.kernels)
      if (shares[share].contains(kernel))
        kernel->deleteBody();
  }
  objects[0] = compile(library.module, target, CodeFormat::Object);
  for (const Thread &thread : threads)
    thread.runHereIfRefused();
  threads.clear();
  return objects;
}

} // namespace kina::cpu
