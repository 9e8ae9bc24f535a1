// Chooses a kernel's schedule.

#include "codegen/gpu/Schedules.h"

namespace kina::gpu {

/// The schedules that are faster where they fit.
static bool emitSpecialised(LaunchBuilder &builder) {
  const Stage &stage = builder.kernel.stages[0];
  if (builder.kernel.stages.size() > 1)
    return emitHeldRows(builder);
  if (stage.kind == Stage::Kind::Contraction)
    return builder.target.matrixUnits == MatrixUnits::TensorCores &&
           emitTensorCoreProduct(builder, stage);
  return emitTranspose(builder, stage);
}

static void emitGeneral(LaunchBuilder &builder) {
  const Stage &stage = builder.kernel.stages[0];
  if (builder.kernel.stages.size() > 1)
    emitRowProgram(builder);
  else if (stage.kind == Stage::Kind::Contraction)
    emitPlainProduct(builder, stage);
  else if (stage.kind == Stage::Kind::Attention)
    emitAttention(builder, stage);
  else
    emitLoopStage(builder, stage);
}

llvm::Expected<SmallVector<Launch, 1>> ShaderLibrary::compile(const Kernel &kernel,
                                                              const Plan &plan) {
  SmallVector<Launch, 1> launches;
  auto keep = [&](LaunchBuilder &builder) {
    if (!builder.refusal.empty())
      return false;
    for (auto [dispatch, shader] : llvm::zip_equal(builder.launch.dispatches, builder.shaders)) {
      auto same = llvm::find(distinct, shader);
      dispatch.shader = same - distinct.begin();
      if (same == distinct.end())
        distinct.push_back(std::move(shader));
    }
    launches.push_back(std::move(builder.launch));
    return true;
  };
  const LaunchBuilder fresh(kernel, plan, target, lowered);
  if (LaunchBuilder builder = fresh; emitSpecialised(builder) && keep(builder))
    return launches;

  const Stage &stage = kernel.stages[0];
  if (LaunchBuilder asking = fresh;
      target.matrixUnits == MatrixUnits::Cooperative && stage.kind == Stage::Kind::Contraction) {
    for (const MatrixUnit &unit : matrixUnitsFor(asking, stage)) {
      LaunchBuilder builder = fresh;
      emitCooperativeProduct(builder, stage, unit);
      keep(builder);
    }
  }
  LaunchBuilder builder = fresh;
  emitGeneral(builder);
  if (!keep(builder))
    return llvm::createStringError(builder.refusal);
  return launches;
}

} // namespace kina::gpu
