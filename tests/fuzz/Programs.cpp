// Programs go as far as verified core IR, or are refused with an error that is the user's.
#include "Targets.h"

#include "autodiff/Autodiff.h"
#include "driver/Compilation.h"
#include "driver/Entries.h"
#include "import/Import.h"
#include "import/UpgradeText.h"
#include "import/onnx/Import.h"
#include "lang/Compile.h"
#include "support/Source.h"

#include "mlir/IR/Verifier.h"
#include "llvm/Support/Regex.h"

namespace kina::fuzz {

/// Making a context takes longer than most inputs do, but one that is kept only grows.
static MLIRContext &recentContext() {
  constexpr int kInputsPerContext = 200;
  static std::optional<MLIRContext> context;
  static int inputs = 0;
  if (inputs++ % kInputsPerContext == 0) {
    DialectRegistry registry;
    registerAllDialects(registry);
    context.emplace(registry, MLIRContext::Threading::DISABLED);
    context->loadDialect<KinaDialect>();
  }
  return *context;
}

static LogicalResult runPasses(ModuleOp module, void (*addPasses)(OpPassManager &)) {
  PassManager passes(module.getContext(), ModuleOp::getOperationName(),
                     OpPassManager::Nesting::Implicit);
  passes.enableVerifier(false);
  addPasses(passes);
  return passes.run(module);
}

static void requireUsersError(const Diagnosed &error) {
  require(!error.isInternal, "an internal error\n" + error.text);
}

static void lower(StringRef input, bool isKina) {
  std::optional<SourceBuffer> source = llvm::expectedToOptional(
      decodeSource("input", llvm::MemoryBuffer::getMemBufferCopy(input, "input")));
  if (!source)
    return;
  MLIRContext &context = recentContext();
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(std::move(*source), SMLoc());
  DiagnosticCollector diagnostics(context, sources);
  auto refuseImport = [&](StringRef) {
    emitError(UnknownLoc::get(&context), "no other file is read");
    return OwningOpRef<ModuleOp>();
  };
  OwningOpRef<ModuleOp> module =
      isKina ? lang::compile(sources, context, refuseImport) : parseModule(sources, context);
  bool isAccepted = module && succeeded(selectEntries(*module, {.allowManyEntries = true})) &&
                    (isKina || succeeded(runPasses(*module, addImportPasses))) &&
                    succeeded(runPasses(*module, addAutodiffPasses));
  if (isAccepted && succeeded(verify(*module)))
    return;
  llvm::handleAllErrors(diagnostics.takeError(/*isInternal=*/isAccepted), requireUsersError);
}

void fuzzLanguage(StringRef input) { lower(input, /*isKina=*/true); }

/// Whether some `key`, where it follows `before`, has a value that is not like `list`.
static bool hasBadList(StringRef text, StringRef before, StringRef key, const llvm::Regex &list) {
  for (size_t at = 0; (at = text.find(key, at)) != StringRef::npos; at += key.size())
    if (text.take_front(at).rtrim().ends_with(before) && !list.match(text.substr(at + key.size())))
      return true;
  return false;
}

/// MLIR 22's own parser crashes on these, which the command reports as a file that it cannot read.
/// They are left out, so that any other crash is still a finding.
static bool crashesUpstream(StringRef text) {
  static const llvm::Regex arrayOfIndex("array[[:space:]]*<[[:space:]]*index");
  static const llvm::Regex hugeFromElements("from_elements[^:]*:[^>]*[0-9]{6}");
  static const llvm::Regex strings(R"re(^ = \[("[a-z]*",? *)*\])re");
  static const llvm::Regex numbers(R"re(^ = \[(-?[0-9]{1,18}(, *-?[0-9]{1,18})*)?\])re");
  return arrayOfIndex.match(text) || hugeFromElements.match(text) ||
         hasBadList(text, "", "iterator_types", strings) ||
         hasBadList(text, ")", "dimensions", numbers) ||
         hasBadList(text, ")", "permutation", numbers);
}

void fuzzMlir(StringRef input) {
  if (!crashesUpstream(input))
    lower(input, /*isKina=*/false);
}

void fuzzOnnx(StringRef input) {
  llvm::MemoryBufferRef source(input, "input");
  llvm::consumeError(onnx::readWeights(source).takeError());
  MLIRContext &context = recentContext();
  llvm::SourceMgr sources;
  DiagnosticCollector diagnostics(context, sources);
  auto imported = llvm::expectedToOptional(onnx::importModel(source, {}, context));
  if (!imported || (imported->module && succeeded(verify(*imported->module))))
    return;
  llvm::handleAllErrors(diagnostics.takeError(/*isInternal=*/bool(imported->module)),
                        requireUsersError);
}

void fuzzUpgrade(StringRef input) {
  if (std::optional<std::string> upgraded = upgradeText(input))
    require(StringRef(*upgraded).count('\n') == input.count('\n'), "the upgrade moved lines");
  fuzzMlir(input);
}

} // namespace kina::fuzz
