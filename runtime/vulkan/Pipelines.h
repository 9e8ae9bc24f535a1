// A pipeline for each shader, made at its first use and kept for as long as the context.
#pragma once

#include "kina/generated_vulkan.h"
#include "vulkan/Device.h"

namespace kina::rt::vulkan {

struct Pipeline {
  VkDescriptorSetLayout setLayout;
  VkPipelineLayout layout;
  VkPipeline handle;
};

class Pipelines {
public:
  explicit Pipelines(Device &device) : device(device) {}
  ~Pipelines();

  /// Null if the device cannot run the shader.
  const Pipeline *get(const kina_vk_launch &launch);
  /// Fails, naming the limit, if `needed` is above it.
  bool checkLimit(const kina_vk_launch &launch, const char *name, uint64_t needed,
                  uint64_t limit) const;

private:
  bool checkShader(const kina_vk_launch &launch, const kina_vk_shader &shader) const;
  bool create(Pipeline &pipeline, const kina_vk_shader &shader);
  void destroy(Pipeline &pipeline) const;

  Device &device;
  List<Pipeline> pipelines;
};

} // namespace kina::rt::vulkan
