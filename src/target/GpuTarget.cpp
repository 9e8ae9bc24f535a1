#include "target/GpuTarget.h"

namespace kina {

llvm::Expected<GpuTarget> GpuTarget::create(GpuApi api, llvm::StringRef name, Precision precision) {
  GpuTarget target;
  target.api = api;
  target.precision = precision;
  if (api == GpuApi::Vulkan) {
    if (!name.empty())
      return llvm::createStringError("--gpu names an NVIDIA GPU, and does not apply to Vulkan");
    return target;
  }
  if (!name.empty() && name != "sm_80" && name != "sm_90a")
    return llvm::createStringError("unknown GPU '" + name +
                                   "': use sm_80, which newer devices also run, or sm_90a");
  bool isHopper = name == "sm_90a";
  target.mayLackDoubles = false;
  target.computeCapability = isHopper ? 90 : 80;
  target.isIeee = target.hasFma = target.hasIeeeMaximum = true;
  target.hasQuickFunctions = target.packsHalves = target.overlaysSharedArrays = true;
  target.subgroupSize = 32;
  target.matrixUnits = MatrixUnits::TensorCores;
  target.multipliesAsynchronously = target.copiesSlabs = target.overlapsDispatches = isHopper;
  // sm_86, sm_89 and sm_120 have the least of the devices that run sm_80's code.
  target.sharedBytes = (isHopper ? 227 : 99) << 10;
  // Together, these stay within the 4 kB of a kernel's parameters.
  target.bindings = 128;
  target.parameterWords = 512;
  target.groupsPerAxis = INT32_MAX;
  return target;
}

} // namespace kina
