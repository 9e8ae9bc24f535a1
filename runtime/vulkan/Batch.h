// A run of dispatches and copies, and the command buffer that it is recorded into.
#pragma once

#include "vulkan/Pipelines.h"

namespace kina::rt::vulkan {

struct Range {
  VkBuffer buffer;
  uint64_t offset;
  uint64_t bytes;
};

struct Use {
  Range range;
  uint64_t isWritten;
};

struct Command {
  /// Null for a copy from its first use to its second.
  const Pipeline *pipeline;
  uint32_t groups[3];
  uint32_t useCount;
  uint32_t parameterBytes;
  /// Its row in the profile, or -1.
  int32_t profile;
};

/// Commands, with the uses and parameters of each in turn. Nothing here has padding, so two scripts
/// can be compared byte by byte.
struct Script {
  List<Command> commands;
  List<Use> uses;
  List<char> parameters;

  bool operator==(const Script &) const = default;
  void clear() {
    commands.clear();
    uses.clear();
    parameters.clear();
  }
};

class Batch {
public:
  /// None of these may be called between `submit` and `wait`.
  bool record(Device &device, VkCommandPool pool, const Script &wanted);
  bool submit(Device &device);
  /// Forgets the recording, as must happen before a buffer that it uses is freed.
  void forget() { script.clear(); }
  void destroy(Device &device);

  /// Also adds the commands' times to the profile.
  bool wait(Device &device);
  bool holds(const Script &wanted) const { return script == wanted; }

  bool isRunning = false;
  /// When it was last submitted, in submissions.
  uint64_t lastUse = 0;

private:
  bool prepare(Device &device, VkCommandPool pool, const Script &wanted);
  bool recordDispatch(Device &device, const Command &command, const Use *uses,
                      const char *parameters);
  bool addTimes(Device &device) const;
  void destroyPools(Device &device);

  Script script;
  VkCommandBuffer commands = VK_NULL_HANDLE;
  VkFence fence = VK_NULL_HANDLE;
  VkDescriptorPool descriptors = VK_NULL_HANDLE;
  /// When profiling: the start, and the end of each command.
  VkQueryPool timestamps = VK_NULL_HANDLE;
};

} // namespace kina::rt::vulkan
