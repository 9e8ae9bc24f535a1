#include "codegen/gpu/LaunchBuilder.h"

#include "codegen/gpu/Scope.h"
#include "codegen/kernel/gpu/Nvidia.h"
#include "codegen/lower/Lower.h"

namespace kina::gpu {

std::optional<int64_t> knownValue(Count count) {
  auto constant = dyn_cast<AffineConstantExpr>(count);
  return constant ? std::optional(constant.getValue()) : std::nullopt;
}

Count LaunchBuilder::count(OpFoldResult size) {
  if (std::optional<int64_t> known = getConstantIntValue(size))
    return count(*known);
  if (!llvm::is_contained(launch.sizes, cast<Value>(size)))
    launch.sizes.push_back(cast<Value>(size));
  return getAffineSymbolExpr(llvm::find(launch.sizes, cast<Value>(size)) - launch.sizes.begin(),
                             context);
}

Count LaunchBuilder::product(ArrayRef<OpFoldResult> sizes) {
  Count total = count(1);
  for (OpFoldResult size : sizes)
    total = total * count(size);
  return total;
}

void LaunchBuilder::limit(Count count) {
  if (knownValue(count) > kLargestExtent)
    refuse("it counts to 2^31 or more");
  else if (!knownValue(count) && !llvm::is_contained(launch.extents, count))
    launch.extents.push_back(count);
}

unsigned LaunchBuilder::newTemporary(Count elements, Type element) {
  limit(elements);
  launch.temporaryBytes.push_back(elements * elementBytes(element));
  return launch.temporaryBytes.size() - 1;
}

void LaunchBuilder::refuse(const Twine &reason) {
  if (refusal.empty())
    refusal = reason.str();
}

/// All but the instructions that a kernel's lowered code depends on.
static std::string describeInterface(const KernelCode &code) {
  std::string text =
      llvm::formatv("{0} {1} {2} {3} ", code.shader.groupSize, code.shader.groupsPerCore,
                    code.shader.sharedBytes, code.sharesBuffers);
  text.append(code.dispatch.tileMaps.size(), 'm');
  for (const Binding &binding : code.dispatch.bindings)
    text += char('0' + binding.isRead + 2 * binding.isWritten);
  return text;
}

void LaunchBuilder::dispatch(Count groups, int64_t groupSize, function_ref<void(Scope &)> body) {
  Scope scope(*this, groupSize);
  ShaderCode &code = scope.code;
  Reg number = code.input(Input::Group), isWanted;
  std::optional<int64_t> known = knownValue(groups);
  if (known.value_or(kLargestExtent) > target.groupsPerAxis) {
    number = code.input(Input::GroupRow) * code.input(Input::GroupsInRow) + number;
    isWanted = number < scope.count(groups).word(code);
  }
  scope.group = known == 1 ? 0 : Index::position(number).within(0, scope.count(groups).most - 1);
  if (target.overlapsDispatches)
    nvidia::awaitEarlierKernels(code);
  code.when(isWanted, [&] { body(scope); });
  if (code.shader.sharedBytes > target.sharedBytes)
    refuse("it needs too much shared memory");
  if (!refusal.empty())
    return;

  scope.dispatch.groups = groups;
  ArrayRef<Instruction *> instructions = code.finish(scope.dispatch);
  if (code.shader.bindingCount > target.bindings)
    return refuse("it uses more than " + Twine(target.bindings) + " buffers");
  KernelCode finished{context, instructions, scope.dispatch, code.shader, kernel.stages.size() > 1};
  // A model's layers repeat, and lowering takes far longer than building.
  std::string &text = lowered[code.fingerprint() + describeInterface(finished)];
  if (text.empty())
    text = lower(finished, target);
  if (text.empty())
    return refuse("its shader is not valid");
  shaders.emplace_back(code.shader).code = text;
  launch.dispatches.push_back(std::move(scope.dispatch));
}

} // namespace kina::gpu
