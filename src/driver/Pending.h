// Stands in for each phase that is not in the tree yet. CMake defines KINA_HAS_* for those that
// are.
#pragma once

#include "codegen/cpu/Codegen.h"
#include "support/Tensor.h"

#ifdef KINA_HAS_IMPORT
#include "import/Import.h"
#else
#include "mlir/Parser/Parser.h"
namespace kina {
inline void registerImportDialects(DialectRegistry &) {}
inline void registerImportPasses() {}
inline void addImportPasses(OpPassManager &) {}
inline OwningOpRef<ModuleOp> parseModule(llvm::SourceMgr &sources, MLIRContext &context) {
  return parseSourceFile<ModuleOp>(sources, &context);
}
} // namespace kina
#endif

#ifdef KINA_HAS_LANG
#include "lang/Compile.h"
#else
namespace kina::lang {
constexpr llvm::StringLiteral kTypeAttr = "kina.type";
inline OwningOpRef<ModuleOp> compile(llvm::SourceMgr &, MLIRContext &context,
                                     function_ref<OwningOpRef<ModuleOp>(StringRef)>) {
  emitError(UnknownLoc::get(&context), "this build has no Kina front end");
  return nullptr;
}
} // namespace kina::lang
#endif

#ifdef KINA_HAS_AUTODIFF
#include "autodiff/Autodiff.h"
#else
namespace kina {
inline void registerAutodiffPasses() {}
inline void addAutodiffPasses(OpPassManager &) {}
inline LogicalResult requestGradients(func::FuncOp entry, ArrayRef<unsigned>) {
  return entry.emitError("this build has no derivatives");
}
} // namespace kina
#endif

#ifdef KINA_HAS_INTERP
#include "interp/Interpreter.h"
#else
namespace kina {
inline FailureOr<std::vector<Tensor>> interpret(func::FuncOp entry, ArrayRef<Tensor>) {
  return entry.emitError("this build has no interpreter");
}
} // namespace kina
#endif

#ifdef KINA_HAS_OPTIMIZE
#include "optimize/Optimize.h"
#else
namespace kina {
inline void registerOptimizePasses() {}
inline void addOptimizePasses(OpPassManager &, const CpuTarget &) {}
} // namespace kina
#endif

#ifndef KINA_HAS_CODEGEN_CPU
namespace kina::cpu {
inline FailureOr<std::vector<std::string>> generateCode(ModuleOp module, ArrayRef<Signature>,
                                                        const CpuTarget &, const CodegenOptions &) {
  return module.emitError("this build has no CPU back end; use --target=ref");
}
} // namespace kina::cpu
#endif
