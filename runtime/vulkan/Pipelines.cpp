#include "vulkan/Pipelines.h"

#include <inttypes.h>

namespace kina::rt::vulkan {
namespace {

/// Numbers from the SPIR-V specification.
namespace spv {
constexpr int64_t kHeaderWords = 5;
enum Opcode { OpExecutionMode = 16, OpCapability = 17, OpFunction = 54 };
enum ExecutionMode { LocalSize = 17, SignedZeroInfNanPreserve = 4461 };
enum Capability {
  Float16 = 9,
  Float64 = 10,
  Int64 = 11,
  Int16 = 22,
  Int8 = 39,
  GroupNonUniform = 61,
  GroupNonUniformQuad = 68,
  StorageBuffer16BitAccess = 4433,
  StorageBuffer8BitAccess = 4448,
};
} // namespace spv

/// Vulkan's name for what the capability needs, if the device lacks that.
const char *findMissing(const Adapter &adapter, uint32_t capability) {
  auto need = [](VkBool32 isOffered, const char *name) { return isOffered ? nullptr : name; };
  // These capabilities are in the order of Vulkan's bits.
  if (capability >= spv::GroupNonUniform && capability <= spv::GroupNonUniformQuad) {
    static constexpr const char *kNames[] = {
        "basic subgroup operations", "subgroup votes",    "subgroup arithmetic",
        "subgroup ballots",          "subgroup shuffles", "relative subgroup shuffles",
        "clustered subgroups",       "quad subgroups"};
    uint32_t bit = capability - spv::GroupNonUniform;
    return need((adapter.properties11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
                    (adapter.properties11.subgroupSupportedOperations >> bit & 1),
                kNames[bit]);
  }
  switch (capability) {
  case spv::Float16:
    return need(adapter.features12.shaderFloat16, "shaderFloat16");
  case spv::Float64:
    return need(adapter.features.shaderFloat64, "shaderFloat64");
  case spv::Int8:
    return need(adapter.features12.shaderInt8, "shaderInt8");
  case spv::Int16:
    return need(adapter.features.shaderInt16, "shaderInt16");
  case spv::Int64:
    return need(adapter.features.shaderInt64, "shaderInt64");
  case spv::StorageBuffer8BitAccess:
    return need(adapter.features12.storageBuffer8BitAccess, "storageBuffer8BitAccess");
  case spv::StorageBuffer16BitAccess:
    return need(adapter.features11.storageBuffer16BitAccess, "storageBuffer16BitAccess");
  default:
    return nullptr;
  }
}

const char *findMissingFloatControl(const Adapter &adapter, uint32_t width) {
  const VkPhysicalDeviceVulkan12Properties &controls = adapter.properties12;
  if (width == 16)
    return controls.shaderSignedZeroInfNanPreserveFloat16 ? nullptr
                                                          : "shaderSignedZeroInfNanPreserveFloat16";
  if (width == 32)
    return controls.shaderSignedZeroInfNanPreserveFloat32 ? nullptr
                                                          : "shaderSignedZeroInfNanPreserveFloat32";
  return controls.shaderSignedZeroInfNanPreserveFloat64 ? nullptr
                                                        : "shaderSignedZeroInfNanPreserveFloat64";
}

} // namespace

bool Pipelines::checkLimit(const kina_vk_launch &launch, const char *name, uint64_t needed,
                           uint64_t limit) const {
  return needed <= limit || device.fail(KINA_UNAVAILABLE,
                                        "%sthis needs a %s of %" PRIu64
                                        ", but that of the Vulkan device '%s' is %" PRIu64,
                                        launch.location, name, needed, device.name(), limit);
}

/// The module's own declarations say what it needs, so the two cannot disagree.
bool Pipelines::checkShader(const kina_vk_launch &launch, const kina_vk_shader &shader) const {
  const VkPhysicalDeviceLimits &limits = device.limits();
  for (const uint32_t *op = shader.words + spv::kHeaderWords;
       op < shader.words + shader.word_count && uint16_t(*op) != spv::OpFunction; op += *op >> 16) {
    const char *missing = nullptr;
    uint16_t opcode = *op;
    if (opcode == spv::OpCapability) {
      missing = findMissing(*device.adapter, op[1]);
    } else if (opcode == spv::OpExecutionMode && op[2] == spv::SignedZeroInfNanPreserve) {
      missing = findMissingFloatControl(*device.adapter, op[3]);
    } else if (opcode == spv::OpExecutionMode && op[2] == spv::LocalSize) {
      checkLimit(launch, "maxComputeWorkGroupInvocations", uint64_t(op[3]) * op[4] * op[5],
                 limits.maxComputeWorkGroupInvocations);
      for (int axis = 0; axis < 3; ++axis)
        checkLimit(launch, "maxComputeWorkGroupSize", op[3 + axis],
                   limits.maxComputeWorkGroupSize[axis]);
    }
    if (missing)
      device.fail(KINA_UNAVAILABLE, "%sthis needs %s, which the Vulkan device '%s' lacks",
                  launch.location, missing, device.name());
  }
  checkLimit(launch, "maxPerStageDescriptorStorageBuffers", shader.binding_count,
             limits.maxPerStageDescriptorStorageBuffers);
  checkLimit(launch, "maxPushConstantsSize", shader.parameter_bytes, limits.maxPushConstantsSize);
  checkLimit(launch, "maxComputeSharedMemorySize", shader.shared_bytes,
             limits.maxComputeSharedMemorySize);
  return !device.hasFailed();
}

bool Pipelines::create(Pipeline &pipeline, const kina_vk_shader &shader) {
  const Functions &vk = device.vk;
  constexpr const char *kAction = "compile a kernel";
  List<VkDescriptorSetLayoutBinding> bindings;
  if (!device.checkMemory(bindings.grow(shader.binding_count)))
    return false;
  for (uint32_t i = 0; i < bindings.size(); ++i)
    bindings[i] = {i, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1, VK_SHADER_STAGE_COMPUTE_BIT};
  VkDescriptorSetLayoutCreateInfo setInfo = {
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .bindingCount = uint32_t(bindings.size()),
      .pBindings = bindings.begin()};
  VkPushConstantRange parameters = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                    uint32_t(shader.parameter_bytes)};
  VkPipelineLayoutCreateInfo layoutInfo = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                           .setLayoutCount = 1,
                                           .pSetLayouts = &pipeline.setLayout,
                                           .pushConstantRangeCount = parameters.size != 0,
                                           .pPushConstantRanges = &parameters};
  VkShaderModuleCreateInfo moduleInfo = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                         .codeSize = shader.word_count * sizeof(uint32_t),
                                         .pCode = shader.words};
  VkShaderModule module = VK_NULL_HANDLE;
  if (!device.create(vk.CreateDescriptorSetLayout, setInfo, pipeline.setLayout, kAction) ||
      !device.create(vk.CreatePipelineLayout, layoutInfo, pipeline.layout, kAction) ||
      !device.create(vk.CreateShaderModule, moduleInfo, module, kAction))
    return false;
  VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main"},
      .layout = pipeline.layout};
  VkResult result =
      vk.CreateComputePipelines(device.handle, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline.handle);
  vk.DestroyShaderModule(device.handle, module, nullptr);
  return device.check(result, kAction);
}

const Pipeline *Pipelines::get(const kina_vk_launch &launch) {
  if (pipelines.empty() && !device.checkMemory(pipelines.grow(kina_rt_vk_program.shader_count)))
    return nullptr;
  Pipeline &pipeline = pipelines[launch.shader];
  const kina_vk_shader &shader = kina_rt_vk_program.shaders[launch.shader];
  if (pipeline.handle || (checkShader(launch, shader) && create(pipeline, shader)))
    return &pipeline;
  destroy(pipeline);
  return nullptr;
}

void Pipelines::destroy(Pipeline &pipeline) const {
  device.vk.DestroyPipeline(device.handle, pipeline.handle, nullptr);
  device.vk.DestroyPipelineLayout(device.handle, pipeline.layout, nullptr);
  device.vk.DestroyDescriptorSetLayout(device.handle, pipeline.setLayout, nullptr);
  pipeline = {};
}

Pipelines::~Pipelines() {
  for (Pipeline &pipeline : pipelines)
    destroy(pipeline);
}

} // namespace kina::rt::vulkan
