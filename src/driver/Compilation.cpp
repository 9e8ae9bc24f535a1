#include "driver/Compilation.h"

#include "autodiff/Autodiff.h"
#include "codegen/host/Codegen.h"
#include "codegen/offload/Codegen.h"
#include "core/Entry.h"
#include "core/Expectations.h"
#include "core/Placement.h"
#include "driver/CompleteExpectations.h"
#include "driver/Entries.h"
#include "driver/NarrowWeights.h"
#include "export/tosa/Export.h"
#include "export/tosa/Parameters.h"
#include "import/Import.h"
#include "import/onnx/Import.h"
#include "import/stablehlo/JaxGradients.h"
#include "interp/Interpreter.h"
#include "optimize/Optimize.h"
#include "plan/Plan.h"
#include "support/Source.h"
#include "support/TensorFiles.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Transforms/Passes.h"

#include <chrono>

namespace kina {

void registerAllDialects(DialectRegistry &registry) {
  registerCoreDialects(registry);
  registerImportDialects(registry);
}

void registerAllPasses() {
  registerImportPasses();
  registerTosaExportPasses();
  registerAutodiffPasses();
  registerOptimizePasses();
  registerPlanPasses();
}

llvm::Expected<std::vector<CpuTarget>> cpuTargetsOf(const CompileOptions &options) {
  SmallVector<StringRef> names;
  StringRef(options.cpu).split(names, ',');
  std::vector<CpuTarget> targets;
  for (StringRef name : names) {
    if (name.trim().empty() && names.size() > 1)
      return llvm::createStringError("--cpu=" + options.cpu + " has an empty name");
    if (llvm::Error error =
            CpuTarget::create(name.trim(), options.triple).moveInto(targets.emplace_back()))
      return error;
  }
  return targets;
}

template <typename Phase>
auto Compilation::timed(StringRef name, Phase phase) {
  if (settings.onPhase)
    settings.onPhase(name.str().c_str());
  auto start = std::chrono::steady_clock::now();
  auto result = phase();
  std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  if (settings.timePhases)
    llvm::errs() << llvm::formatv("{0,9:F1} ms  {1}\n", time.count(), name);
  return result;
}

Compilation::Compilation(llvm::MemoryBufferRef source, CompileOptions options,
                         CompilerSettings settings)
    : options(std::move(options)), settings(std::move(settings)),
      context(MLIRContext::Threading::DISABLED), diagnostics(context, sources) {
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(source), SMLoc());
  DialectRegistry registry;
  registerAllDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadDialect<KinaDialect>();
  if (this->settings.explains)
    explanation.emplace(context);
}

llvm::Error Compilation::lowerToCore(Purpose purpose) {
  llvm::MemoryBufferRef source = sourceFiles().front();
  bool isKina = isKinaSource(source), isOnnx = isOnnxSource(source);
  if (!isOnnx && !options.dimensions.empty())
    return llvm::createStringError("--dim applies only to ONNX models");
  bool isOnlyChecked = isKina && purpose == Purpose::Check;
  bool isLibrary = false;
  auto parse = [&] {
    auto import = [&](StringRef path) { return importModule(path); };
    module = isKina   ? lang::compile(sources, context, import)
             : isOnnx ? importOnnx(source)
                      : parseMlir(source);
    // A Kina file that is only for importing has no entries, and nothing wrong with it.
    isLibrary = isOnlyChecked && module && module->getBody()->empty();
    if (!module || isLibrary)
      return failure();
    completeExpectations(*module, options.ignoredTensors);
    return selectEntries(*module, options);
  };
  auto import = [&] {
    return isKina || isOnnx ? success() : importToCore(*module, !options.gradients.empty());
  };
  auto differentiate = [&] {
    return success(succeeded(prepareEntries()) && succeeded(runPasses(*module, addAutodiffPasses)));
  };
  if (failed(timed("parse", parse)) || failed(timed("import", import)) ||
      failed(timed("differentiate", differentiate)) || failed(describeEntries()))
    return isLibrary         ? llvm::Error::success()
           : refusal.empty() ? diagnostics.takeError()
                             : llvm::createStringError(refusal);
  // The verifier finds only the compiler's own faults, and takes longer than the front end.
  if (isOnlyChecked && !settings.verifyEachPass)
    return llvm::Error::success();
  if (failed(timed("verify", [&] { return verify(*module); })))
    return diagnostics.takeError(/*isInternal=*/true);
  return llvm::Error::success();
}

void Compilation::inspect(lang::Inspector inspector) {
  lang::inspect(sources, context, [&](StringRef path) { return importModule(path); }, inspector);
}

ScopedDiagnosticHandler Compilation::listen(std::function<void(const Diagnostic &)> listener) {
  return {&context, [listener = std::move(listener)](Diagnostic &diagnostic) {
            listener(diagnostic);
            return failure(); // Passes it on.
          }};
}

llvm::Error Compilation::chooseGpu() {
  (*module)->removeAttr(kMixedAttr);
  if (!options.api && hasTransfers(*module))
    (*module)->setAttr(kMixedAttr, UnitAttr::get(&context));
  else if (!options.api && options.gpu.empty())
    return llvm::Error::success();
  else if (!options.api)
    return llvm::createStringError("--gpu needs --target=cuda, or a program with @device tensors");
  GpuApi api = options.api.value_or(options.gpu.empty() ? GpuApi::Vulkan : GpuApi::Cuda);
  return GpuTarget::create(api, options.gpu, options.precision).moveInto(gpu);
}

llvm::Error Compilation::optimize(const CpuTarget &target) {
  if (llvm::Error error = chooseGpu())
    return error;
  auto addPasses = [&](OpPassManager &passes) { addOptimizePasses(passes, targetWith(target)); };
  if (failed(timed("optimize", [&] { return runPasses(*module, addPasses); })))
    return diagnostics.takeError();
  return llvm::Error::success();
}

llvm::Expected<std::vector<std::string>> Compilation::generate(const CpuTarget &target,
                                                               std::optional<TextFormat> text) {
  bool wantsShaders =
      text == TextFormat::SpirV || text == TextFormat::SpirVBinary || text == TextFormat::Ptx;
  GpuApi shaderApi = text == TextFormat::Ptx ? GpuApi::Cuda : GpuApi::Vulkan;
  if (wantsShaders && !options.api && !hasTransfers(*module))
    options.api = shaderApi;
  if (llvm::Error error = optimize(target))
    return error;
  if (wantsShaders && gpu->api != shaderApi)
    return llvm::createStringError(text == TextFormat::Ptx
                                       ? "--emit=ptx needs --target=cuda or --gpu"
                                       : "--emit=spirv does not apply to CUDA; use --emit=ptx");
  cpu::CodegenOptions codegen{cpu::CodeFormat::Object, options.reuseMemory, options.profile,
                              settings.threads};
  if (text)
    codegen.format =
        text == TextFormat::LlvmIr ? cpu::CodeFormat::LlvmIr : cpu::CodeFormat::Assembly;
  FailureOr<std::vector<std::string>> code = timed("generate code", [&] {
    if (wantsShaders)
      return gpu::generateShaders(text == TextFormat::SpirV ? gpu::ShaderFormat::Text
                                                            : gpu::ShaderFormat::Binary,
                                  *module, entries, targetWith(target), codegen);
    return gpu ? gpu::generateCode(*module, entries, targetWith(target), codegen)
               : cpu::generateCode(*module, entries, targetWith(target), codegen);
  });
  if (failed(code))
    return diagnostics.takeError();
  return std::move(*code);
}

llvm::Expected<std::string> Compilation::emitLibrary(ArrayRef<CpuTarget> targets,
                                                     const LinkOptions &link) {
  if (llvm::Error error = checkLinkable(targets[0]))
    return error;
  std::vector<Objects> variants;
  OwningOpRef<ModuleOp> core = std::move(module);
  for (const CpuTarget &target : targets) {
    module = &target == &targets.back() ? core.release() : core->clone();
    if (llvm::Error error = generate(target, std::nullopt).moveInto(variants.emplace_back()))
      return error;
  }
  return timed("link", [&] { return linkLibrary(variants, targets[0], link); });
}

llvm::Expected<std::string> Compilation::emitText(TextFormat format, const CpuTarget &target) {
  if (format == TextFormat::LlvmIr || format == TextFormat::Assembly ||
      format == TextFormat::SpirV || format == TextFormat::Ptx) {
    llvm::Expected<std::vector<std::string>> code = generate(target, format);
    if (!code)
      return code.takeError();
    return llvm::join(*code, "");
  }
  if (format == TextFormat::Optimized)
    if (llvm::Error error = optimize(target))
      return error;
  return printModule();
}

std::string Compilation::printModule() {
  std::string text;
  llvm::raw_string_ostream out(text);
  module->print(out);
  return text.ends_with('\n') ? text : text + "\n";
}

llvm::Expected<std::string> Compilation::emitTosa(ArrayRef<std::string> parameterPaths) {
  llvm::MemoryBufferRef source = sourceFiles().front();
  if (isKinaSource(source) || isOnnxSource(source) || !options.gradients.empty())
    return llvm::createStringError("--emit=tosa takes Torch or TOSA text, and no --grad");
  module = parseMlir(source);
  if (!module || failed(selectEntries(*module, options)))
    return diagnostics.takeError();
  completeExpectations(*module, options.ignoredTensors);
  for (func::FuncOp entry : entriesOf(*module))
    if (!parameterPaths.empty() && failed(embedParameters(entry, parameterPaths)))
      return diagnostics.takeError();
  (*module)->removeAttr(kExpectsAttr);
  auto addPasses = [](OpPassManager &passes) {
    passes.addPass(createSymbolDCEPass());
    addTosaExportPasses(passes);
  };
  if (failed(runPasses(*module, addPasses)) || failed(verify(*module)))
    return diagnostics.takeError();
  return printModule();
}

llvm::Expected<std::vector<Tensor>> Compilation::interpret(ArrayRef<Tensor> arguments) {
  FailureOr<std::vector<Tensor>> results =
      kina::interpret(module->lookupSymbol<func::FuncOp>(entries.front().name), arguments);
  if (failed(results))
    return diagnostics.takeError();
  return std::move(*results);
}

OwningOpRef<ModuleOp> Compilation::parseMlir(llvm::MemoryBufferRef text) {
  llvm::SourceMgr oneFile;
  oneFile.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(text), SMLoc());
  return parseModule(oneFile, context);
}

LogicalResult Compilation::importToCore(ModuleOp source, bool mayBeDifferentiated) {
  std::string lost =
      mayBeDifferentiated && !options.differentiateAsWritten ? findLostGradientRules(source) : "";
  if (failed(runPasses(source, addImportPasses)))
    return failure();
  if (!lost.empty())
    refuseLostGradients(source, lost);
  return success();
}

OwningOpRef<ModuleOp> Compilation::importOnnx(llvm::MemoryBufferRef model) {
  llvm::Expected<onnx::Imported> imported = onnx::importModel(model, options.dimensions, context);
  if (!imported) {
    refusal = toString(imported.takeError());
    return nullptr;
  }
  readsOtherFiles |= imported->readsOtherFiles;
  return std::move(imported->module);
}

/// Answers a Kina program's `import "model.mlir"`. The front end has added the file to `sources`.
OwningOpRef<ModuleOp> Compilation::importModule(StringRef path) {
  SmallVector<llvm::MemoryBufferRef> files = sourceFiles();
  llvm::MemoryBufferRef file = *llvm::find_if(
      files, [&](llvm::MemoryBufferRef each) { return each.getBufferIdentifier() == path; });
  if (isOnnxSource(file))
    return importOnnx(file);
  OwningOpRef<ModuleOp> imported = parseMlir(file);
  if (!imported || failed(importToCore(*imported, /*mayBeDifferentiated=*/true)))
    return nullptr;
  return imported;
}

LogicalResult Compilation::prepareEntries() {
  for (func::FuncOp entry : entriesOf(*module)) {
    if (place.empty())
      place = formatPlace(entry.getLoc());
    if (failed(markArguments(entry, options)) ||
        (!options.gradients.empty() && failed(appendGradients(entry, options.gradients))))
      return failure();
  }
  return success();
}

LogicalResult Compilation::describeEntries() {
  // After the derivatives, which stay as wide as the program has them.
  narrowLoads(*module, sources);
  bool isKina = isKinaSource(sourceFiles().front());
  for (func::FuncOp entry : entriesOf(*module)) {
    narrowArguments(entry, options.storedTypes);
    FailureOr<Signature> signature = signatureOf(entry);
    if (failed(signature))
      return failure();
    // Each of the language's integer types has a sign.
    for (Parameter &each : llvm::concat<Parameter>(signature->arguments, signature->results))
      each.isSignless &= !isKina;
    if (llvm::Error error = checkExpectations(
            settings.checkedParameters, expectationsOf(*module).c_str(), signature->arguments))
      return emitError(entry.getLoc()) << toString(std::move(error));
    entries.push_back(std::move(*signature));
  }
  FailureOr<CallbackSignatures> found = callbacksOf(*module);
  if (failed(found))
    return failure();
  callbackSignatures = std::move(*found);
  return success(!entries.empty());
}

StringRef Compilation::sourceTypeOf(const Signature &entry) {
  auto type = module->lookupSymbol(entry.name)->getAttrOfType<StringAttr>(lang::kTypeAttr);
  return type ? type.getValue() : "";
}

SmallVector<llvm::MemoryBufferRef> Compilation::sourceFiles() const {
  SmallVector<llvm::MemoryBufferRef> files;
  for (unsigned id = 1; id <= sources.getNumBuffers(); ++id)
    files.push_back(*sources.getMemoryBuffer(id));
  return files;
}

LogicalResult Compilation::runPasses(ModuleOp root, function_ref<void(OpPassManager &)> addPasses) {
  PassManager passes(&context, ModuleOp::getOperationName(), OpPassManager::Nesting::Implicit);
  passes.enableVerifier(settings.verifyEachPass);
  if (settings.printIrAfterEachPass)
    passes.enableIRPrinting([](Pass *, Operation *) { return false; },
                            [](Pass *, Operation *) { return true; }, /*printModuleScope=*/false);
  if (settings.timePasses)
    passes.enableTiming();
  addPasses(passes);
  return passes.run(root);
}

} // namespace kina
