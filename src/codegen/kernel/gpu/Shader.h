// A planned kernel as dispatches of shaders: all that host code needs to know to run it.
#pragma once

#include "codegen/kernel/Code.h"
#include "plan/Plan.h"
#include "target/GpuTarget.h"

#include "llvm/Support/Error.h"

namespace kina::gpu {

using namespace kernel;

/// A Vulkan device's cooperative product of a `rows` x `depth` and a `depth` x `columns` matrix.
struct MatrixUnit {
  enum class Element { F16, BF16, S8, U8, F32, S32 };

  uint32_t rows = 0, columns = 0, depth = 0;
  Element factor = Element::F16;
  Element sum = Element::F32;
  /// The shader runs in full subgroups of exactly this size.
  uint32_t subgroupSize = 0;

  bool operator==(const MatrixUnit &) const = default;
};

/// The code of one dispatch.
///
/// In SPIR-V its entry point is `main`. Its bindings are the storage buffers of descriptor set 0,
/// and its parameters are push constants.
///
/// In PTX it is `kina_kernel`, which takes 128 bytes, aligned to 64, for each tile map, then an
/// address for each binding, and then a .u32 for each parameter. Its shared memory is all dynamic.
struct Shader {
  std::string code;
  uint32_t bindingCount = 0;
  uint32_t parameterWords = 0;
  uint32_t groupSize = 0;
  uint32_t sharedBytes = 0;
  /// In PTX: how many workgroups must fit into a core's registers; 0 leaves it to the driver.
  uint32_t groupsPerCore = 0;
  std::optional<MatrixUnit> matrixUnit;
  /// Every thread runs `griddepcontrol.wait` before it touches global memory or ends, so the kernel
  /// may start before those that it depends on have finished.
  bool waitsForEarlier = false;

  bool operator==(const Shader &) const = default;
};

/// Memory has the CPU's layout. It starts at a multiple of 16 bytes, and may be read up to the
/// next one after its end. It must not be written there: that may be a caller's other tensor.
struct Binding {
  enum class Kind {
    Tensor,
    Temporary,
    /// The dispatch's parameters, when they are too many to pass directly.
    Parameters,
  };

  Kind kind = Kind::Tensor;
  /// For a tensor: its buffer, which is never a row.
  const Buffer *buffer = nullptr;
  /// For a temporary: its position in `Launch::temporaryBytes`.
  unsigned temporary = 0;
  bool isRead = false;
  bool isWritten = false;
};

/// 32 bits of a scalar that the host has, as it would lie in a tensor, padded with zero bits.
struct Parameter {
  Value scalar;
  unsigned word = 0;
};

/// CUDA's description of a strided array, from which a kernel copies boxes to shared memory and
/// back. Dimensions are listed innermost first. Elements beyond `sizes` read as zero.
struct TileMap {
  /// A position in `Dispatch::bindings`.
  unsigned binding = 0;
  unsigned elementBytes = 0;
  /// In bytes, like `strides`; all are multiples of 16.
  Count offset;
  /// At most five.
  SmallVector<Count> sizes;
  /// Of each dimension but the first, which is dense.
  SmallVector<Count> strides;
  SmallVector<unsigned> box;
  /// 0, 32, 64 or 128.
  unsigned swizzleBytes = 0;
};

struct Dispatch {
  /// A position in `ShaderLibrary::shaders`.
  unsigned shader = 0;
  SmallVector<Binding> bindings;
  SmallVector<Parameter> parameters;
  SmallVector<TileMap, 0> tileMaps;
  /// Dispatch nothing for 0, and else (ceil(groups / y), y, 1) with y = ceil(groups /
  /// `GpuTarget::groupsPerAxis`).
  Count groups;
  /// About how many scalar operations one workgroup runs, at most.
  Count work;
  /// At least as many loop iterations as any one invocation runs. Lavapipe leaves all loops after
  /// 65535, without an error, so there the runtime must refuse more.
  Count loopSteps;
};

/// Dispatches that run in order, each seeing what the earlier ones wrote.
struct Launch {
  SmallVector<Dispatch, 1> dispatches;
  /// Host scalars of type `index`.
  SmallVector<Value> sizes;
  /// Device memory that holds nothing before the first dispatch or after the last.
  SmallVector<Count> temporaryBytes;
  /// Dynamic counts that shaders hold in 32 bits. The host must fail if one exceeds
  /// `kLargestExtent`.
  SmallVector<Count> extents;
};

/// Leaves room to round up to whole workgroups.
constexpr int64_t kLargestExtent = (int64_t(1) << 31) - (1 << 20);

class ShaderLibrary {
public:
  explicit ShaderLibrary(const GpuTarget &target) : target(target) {}

  /// Alternatives, of which the host takes the first that the device can run, or else the last. The
  /// error says in a few words why the kernel has no shader.
  llvm::Expected<SmallVector<Launch, 1>> compile(const Kernel &kernel, const Plan &plan);
  const GpuTarget &gpu() const { return target; }
  /// No two are the same.
  ArrayRef<Shader> shaders() const { return distinct; }

private:
  GpuTarget target;
  std::vector<Shader> distinct;
  llvm::StringMap<std::string> lowered;
};

/// A shader in MLIR's SPIR-V dialect, for people and tests.
std::string disassemble(const Shader &shader, MLIRContext *context);

} // namespace kina::gpu
