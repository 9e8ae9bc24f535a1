// A kernel's dispatches, with their sizes and temporaries.
#pragma once

#include "codegen/kernel/gpu/Arrays.h"

namespace kina::gpu {

class Scope;

std::optional<int64_t> knownValue(Count count);

/// A kernel on its way to a `Launch`.
class LaunchBuilder {
public:
  LaunchBuilder(const Kernel &kernel, const Plan &plan, const GpuTarget &target,
                llvm::StringMap<std::string> &lowered)
      : kernel(kernel), plan(plan), target(target), lowered(lowered),
        context(Value(kernel.stages[0].members[0].value).getContext()) {}

  Count count(int64_t value) const { return getAffineConstantExpr(value, context); }
  Count count(OpFoldResult size);
  Count product(ArrayRef<OpFoldResult> sizes);
  /// Notes that shaders hold `count` in 32 bits.
  void limit(Count count);
  unsigned newTemporary(Count elements, Type element);
  /// Adds a dispatch whose shader is what `body` emits.
  void dispatch(Count groups, int64_t groupSize, function_ref<void(Scope &)> body);
  /// The kernel gets no shaders. Emitters carry on regardless, and the first reason is kept.
  void refuse(const Twine &reason);

  const Kernel &kernel;
  const Plan &plan;
  const GpuTarget &target;
  /// The code of the library's shaders so far, by what it was lowered from.
  llvm::StringMap<std::string> &lowered;
  MLIRContext *context;
  Launch launch;
  /// One for each dispatch.
  std::vector<Shader> shaders;
  std::string refusal;
};

} // namespace kina::gpu
