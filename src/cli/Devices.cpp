// `kina devices`.
#include "cli/Commands.h"
#include "vulkan/Instance.h"

namespace kina::cli {

using rt::vulkan::Adapter;

static const char *kindOf(const Adapter &adapter) {
  switch (adapter.properties.deviceType) {
  case VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU:
    return "discrete GPU";
  case VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU:
    return "integrated GPU";
  case VK_PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU:
    return "virtual GPU";
  case VK_PHYSICAL_DEVICE_TYPE_CPU:
    return "software, on the CPU";
  default:
    return "other";
  }
}

static void printAbilities(const Adapter &adapter) {
  constexpr int kMebibyteShift = 20;
  uint32_t version = adapter.properties.apiVersion;
  printf("   Vulkan %u.%u, %s %s\n", VK_API_VERSION_MAJOR(version), VK_API_VERSION_MINOR(version),
         adapter.properties12.driverName, adapter.properties12.driverInfo);
  printf("   %llu MiB of memory, tensors of up to %u MiB, subgroups of %u\n",
         (unsigned long long)(adapter.localMemoryBytes() >> kMebibyteShift),
         adapter.properties.limits.maxStorageBufferRange >> kMebibyteShift,
         adapter.properties11.subgroupSize);
  std::pair<const char *, VkBool32> types[] = {
      {"8-bit", adapter.features12.storageBuffer8BitAccess},
      {"16-bit", adapter.features11.storageBuffer16BitAccess},
      {"i64", adapter.features.shaderInt64},
      {"f64", adapter.features.shaderFloat64}};
  printf("   elements: 32-bit");
  for (auto [name, isOffered] : types)
    if (isOffered)
      printf(", %s", name);
  puts("");
}

llvm::Error devices(ArrayRef<StringRef> arguments) {
  if (!arguments.empty())
    return llvm::make_error<UsageError>("unexpected argument '" + arguments[0] + "'");
  rt::vulkan::Instance instance;
  if (rt::Message error; !instance.open(error))
    return llvm::createStringError(Twine(error.text()));
  for (auto [number, adapter] : llvm::enumerate(instance.adapters)) {
    printf("%zu: %s (%s)%s\n", number, adapter.properties.deviceName, kindOf(adapter),
           number == instance.best() && !adapter.problem ? ", the default" : "");
    if (adapter.problem)
      printf("   cannot be used: %s\n", adapter.problem);
    else
      printAbilities(adapter);
  }
  return llvm::Error::success();
}

} // namespace kina::cli
