// What is fuzzed. A target takes any bytes, and aborts if Kina does anything but accept or refuse
// them in good order.
#pragma once

#include "Mutator.h"

#include "support/Mlir.h"

namespace kina::fuzz {

void fuzzLanguage(StringRef input);
void fuzzMlir(StringRef input);
void fuzzOnnx(StringRef input);
void fuzzUpgrade(StringRef input);
void fuzzValue(StringRef input);
void fuzzNpy(StringRef input);
void fuzzSafetensors(StringRef input);
void fuzzGguf(StringRef input);

struct Target {
  llvm::StringLiteral name;
  void (*run)(StringRef input);
  decltype(&mutateTokens) mutate = mutateTokens;
};

/// StableHLO and Torch differ only in their seeds.
constexpr Target kTargets[] = {
    {"language", fuzzLanguage},       {"stablehlo", fuzzMlir}, {"torch", fuzzMlir},
    {"upgrade", fuzzUpgrade},         {"values", fuzzValue},   {"npy", fuzzNpy},
    {"safetensors", fuzzSafetensors}, {"gguf", fuzzGguf},      {"onnx", fuzzOnnx, mutateFields},
};

/// Ends the program if there is no such target.
inline const Target &targetNamed(StringRef name) {
  for (const Target &target : kTargets)
    if (target.name == name)
      return target;
  llvm::reportFatalUsageError("there is no fuzz target '" + name + "'");
}

inline void require(bool holds, const Twine &complaint) {
  if (holds)
    return;
  llvm::errs() << "finding: " << complaint << "\n";
  abort();
}

} // namespace kina::fuzz
