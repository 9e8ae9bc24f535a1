#pragma once

#include "target/GpuTarget.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace kina {

/// Everything besides the source that decides what is compiled.
struct CompileOptions {
  /// Empty: `main`, else the only public function.
  std::string function;
  /// With no `function`, makes an entry of every public function instead.
  bool allowManyEntries = false;
  /// Arguments that keep their values between calls, by position and by name. Names that no
  /// argument has are ignored, but for positions.
  std::vector<unsigned> constants;
  std::vector<std::string> constantNames;
  /// The narrow types in which some of those are given, as support/StoredTypes.h spells them.
  std::map<std::string, std::string> storedTypes;
  /// Patterns for the tensors of a checkpoint that the program may leave unread.
  std::vector<std::string> ignoredTensors;
  /// Arguments whose gradients follow the results, by position or name. `weights` stands for all
  /// the constant floats.
  std::vector<std::string> gradients;
  /// Sizes for the named dimensions of an ONNX model's inputs.
  std::map<std::string, int64_t> dimensions;
  /// Differentiates JAX's own text too, though it has lost JAX's rules.
  bool differentiateAsWritten = false;

  /// Puts the whole program on a GPU, and not only its `@device` tensors.
  std::optional<GpuApi> api;
  /// The kind of NVIDIA GPU. Without `api`, it also sends `@device` tensors to CUDA.
  std::string gpu;
  Precision precision = Precision::Exact;
  Quantization quantization = Quantization::None;
  /// Both empty: this machine. `cpu` may have several names, with commas between.
  std::string cpu;
  std::string triple;
  bool reuseMemory = true;
  bool profile = false;
};

/// How to compile. None of this changes the result.
struct CompilerSettings {
  unsigned threads = 1;
  bool verifyEachPass = false;
  /// These write to standard error.
  bool printIrAfterEachPass = false;
  bool timePhases = false;
  bool timePasses = false;
  /// Adds to the warnings what was fused, packed or left slow.
  bool explains = false;
  /// A checkpoint to refuse early, if it is not what the program expects.
  std::vector<std::string> checkedParameters;
  /// Told the name of each phase as it begins.
  void (*onPhase)(const char *name) = nullptr;

  bool observesCompiler() const {
    return verifyEachPass || printIrAfterEachPass || timePhases || timePasses || explains;
  }
};

} // namespace kina
