// The pipeline: from a source file to core IR, and from there to a library.
#pragma once

#include "driver/CallbackHeader.h"
#include "driver/Link.h"
#include "driver/Options.h"
#include "lang/Compile.h"
#include "support/Diagnostics.h"
#include "support/Explain.h"
#include "support/Tensor.h"
#include "target/Target.h"

#include "mlir/Pass/PassManager.h"

namespace kina {

/// Adds every dialect that a source file, or IR at any later stage, may hold.
void registerAllDialects(DialectRegistry &registry);
/// Makes each of Kina's passes available by name.
void registerAllPasses();

/// One for each processor that the options name.
llvm::Expected<std::vector<CpuTarget>> cpuTargetsOf(const CompileOptions &options);

enum class Purpose { Check, Compile };
enum class TextFormat { Core, Optimized, Tosa, LlvmIr, Assembly, SpirV, SpirVBinary, Ptx };

/// One program on its way down. After an error, only `takeWarnings` may be called.
class Compilation {
public:
  /// `source` must outlive the compilation. Its identifier is its path.
  Compilation(llvm::MemoryBufferRef source, CompileOptions options, CompilerSettings settings);

  /// Reads the source and leaves core IR without derivative requests. The rest need this first.
  llvm::Error lowerToCore(Purpose purpose = Purpose::Compile);

  /// Instead, shows an editor what is in a Kina source, even one with errors.
  void inspect(lang::Inspector inspector);
  /// While the result lives, `listener` also sees each error and warning.
  ScopedDiagnosticHandler listen(std::function<void(const Diagnostic &)> listener);

  /// Instead of all that, goes from Torch to TOSA. The arguments that a safetensors file holds
  /// become constants; an empty path names none.
  llvm::Expected<std::string> emitTosa(ArrayRef<std::string> parameterPaths);

  ArrayRef<Signature> signatures() const { return entries; }
  const CallbackSignatures &callbacks() const { return callbackSignatures; }
  /// An entry's type as the Kina language spells it; empty if the source is not Kina.
  StringRef sourceTypeOf(const Signature &entry);
  /// Where the first entry is declared, as `file:line:column`.
  const std::string &entryPlace() const { return place; }
  /// The source, then each file that it imports.
  SmallVector<llvm::MemoryBufferRef> sourceFiles() const;
  /// Known once the program has been compiled.
  bool usesGpu() const { return gpu.has_value(); }
  /// Whether the source files decide the code. An ONNX model may keep even its sizes in another.
  bool isCacheable() const { return !readsOtherFiles; }
  /// With the explanation, if the settings ask for one.
  std::string takeWarnings() {
    return diagnostics.takeWarnings() + (explanation ? explanation->take() : "");
  }

  /// Runs the first entry in the reference interpreter.
  llvm::Expected<std::vector<Tensor>> interpret(ArrayRef<Tensor> arguments);

  /// Each of these uses up the IR.
  llvm::Expected<std::vector<std::string>> emitShaders(const CpuTarget &host) {
    return generate(host, TextFormat::SpirVBinary);
  }
  llvm::Expected<std::string> emitText(TextFormat format, const CpuTarget &target);
  llvm::Expected<std::string> emitLibrary(ArrayRef<CpuTarget> targets,
                                          const LinkOptions &link = {});

private:
  template <typename Phase>
  auto timed(StringRef name, Phase phase);
  LogicalResult runPasses(ModuleOp root, function_ref<void(OpPassManager &)> addPasses);
  OwningOpRef<ModuleOp> parseMlir(llvm::MemoryBufferRef text);
  LogicalResult importToCore(ModuleOp source, bool mayBeDifferentiated);
  OwningOpRef<ModuleOp> importOnnx(llvm::MemoryBufferRef model);
  OwningOpRef<ModuleOp> importModule(StringRef path);
  std::string printModule();
  LogicalResult prepareEntries();
  LogicalResult describeEntries();
  llvm::Error chooseGpu();
  Target targetWith(const CpuTarget &cpu) const {
    return {cpu, gpu, options.precision, options.quantization};
  }
  llvm::Error optimize(const CpuTarget &target);
  llvm::Expected<std::vector<std::string>> generate(const CpuTarget &target,
                                                    std::optional<TextFormat> text);

  CompileOptions options;
  CompilerSettings settings;
  llvm::SourceMgr sources;
  MLIRContext context;
  DiagnosticCollector diagnostics;
  std::optional<Explanation> explanation;
  OwningOpRef<ModuleOp> module;
  std::vector<Signature> entries;
  CallbackSignatures callbackSignatures;
  std::string place;
  bool readsOtherFiles = false;
  /// Why a model could not be read. It may be longer than a diagnostic.
  std::string refusal;
  /// Set by `optimize`, for a program that uses one.
  std::optional<GpuTarget> gpu;
};

} // namespace kina
