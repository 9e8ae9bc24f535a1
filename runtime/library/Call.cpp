// Calls an entry, and looks after the memory of its dynamic results.
#include "library/Call.h"

#include "base/FloatMode.h"
#include "library/Binding.h"
#include "library/Checks.h"
#include "library/Variables.h"

namespace kina::rt {

static const kina_program &program = kina_rt_program;

kina_status begin(kina_context *context) {
  if (!context)
    return KINA_INVALID_ARGUMENT;
  if (!context->isUsable)
    return kina_status(context->status);
  context->status = KINA_OK;
  context->error.clear();
  if (context->program != &program)
    return fail(context, KINA_INVALID_ARGUMENT, "the context belongs to another library");
  return KINA_OK;
}

kina_status begin(kina_context *context, int32_t entry) {
  if (kina_status status = begin(context))
    return status;
  if (entry < 0 || entry >= program.library.entry_count)
    return fail(context, KINA_INVALID_ARGUMENT, "the library has no such entry");
  return KINA_OK;
}

kina_status invoke(kina_context *context, int32_t entry, kina_function function,
                   const kina_tensor *arguments, kina_tensor *results) {
  kina_frame frame = {context, context->arena, context->scratch};
  StandardFloatMode mode;
  context->run = {entry, arguments, results};
  int32_t status = function(&frame, arguments, results);
  if (context->run.end)
    context->run.end(context);
  // Whatever outlives the function has been copied out of them.
  if (context->loans)
    releaseLoans(context, context->loans);
  return kina_status(context->status != KINA_OK ? context->status : status);
}

static void swapBlocks(Slot &slot) {
  Block held = slot.block;
  slot.block = slot.spare;
  slot.spare = held;
}

static void swapLentBlocks(kina_context *context) {
  for (int64_t i = 0; i < program.slot_count; ++i)
    if (context->slots[i].isLent)
      swapBlocks(context->slots[i]);
}

/// Sets aside each slot that holds an argument, as it does when that is a result of the last call.
static void protectArguments(kina_context *context, const kina_entry &entry,
                             const kina_tensor *arguments) {
  for (Slot *slot = context->slots; slot != context->slots + program.slot_count; ++slot) {
    for (int32_t i = 0; slot->isLent && arguments && i < entry.argument_count; ++i) {
      if (uintptr_t(arguments[i].data) - uintptr_t(slot->block.memory) < slot->block.bytes) {
        swapBlocks(*slot);
        break;
      }
    }
    slot->isLent = false;
  }
}

static bool isDonatedTo(const kina_entry &entry, int32_t result) {
  for (int32_t i = 0; i < entry.argument_count; ++i)
    if (entry.arguments[i].donated_to == result)
      return true;
  return false;
}

/// Moves a dynamic result to the memory that the caller offered, if it was not computed there.
static kina_status deliver(kina_context *context, const kina_entry &entry, int32_t position,
                           kina_tensor &result, const Block &offered) {
  const void *computed = result.data;
  result.data = offered.memory;
  int64_t bytes = bytesOf(entry.results[position], result);
  if (kina_status status = checkCapacity(context, entry, position, result))
    return status;
  if (computed != offered.memory)
    memcpy(offered.memory, computed, bytes);
  return KINA_OK;
}

static kina_status runWithDynamicResults(kina_context *context, int32_t index,
                                         const kina_tensor *arguments, kina_tensor *results) {
  const kina_entry &entry = program.library.entries[index];
  const kina_entry_code &code = program.code[index];
  for (int32_t i = 0; i < entry.result_count; ++i) {
    if (code.result_slots[i] < 0)
      continue;
    Slot &slot = context->slots[code.result_slots[i]];
    slot.offered = {static_cast<char *>(results[i].data),
                    isResultOnDevice(context, i) ? 0 : size_t(results[i].capacity)};
    // The code was not planned for a slot that is also an argument.
    slot.usesOffered = slot.offered.bytes != 0 && !isDonatedTo(entry, i);
  }
  kina_status status = invoke(context, index, code.run, arguments, results);
  for (int32_t i = 0; i < entry.result_count; ++i) {
    if (code.result_slots[i] < 0)
      continue;
    Slot &slot = context->slots[code.result_slots[i]];
    slot.usesOffered = false;
    slot.isLent = slot.offered.bytes == 0;
    if (status == KINA_OK && !slot.isLent)
      deliver(context, entry, i, results[i], slot.offered);
  }
  return status == KINA_OK ? kina_status(context->status) : status;
}

kina_status runBound(kina_context *context, int32_t index, const kina_tensor *arguments,
                     kina_tensor *results) {
  if (kina_status status = checkResults(context, index, arguments, results))
    return status;
  const kina_entry_code &code = program.code[index];
  return code.result_slots ? runWithDynamicResults(context, index, arguments, results)
                           : invoke(context, index, code.run, arguments, results);
}

} // namespace kina::rt

using namespace kina::rt;

kina_status kina_rt_bind_constants(kina_context *context, int32_t entry,
                                   const kina_tensor *arguments) {
  if (kina_status status = begin(context, entry))
    return status;
  // The last call's results outlive the initialiser, which may use the same slots.
  swapLentBlocks(context);
  kina_status status = bindAnew(context, entry, arguments);
  swapLentBlocks(context);
  return status;
}

kina_status kina_rt_result_sizes(kina_context *context, int32_t index, const kina_tensor *arguments,
                                 kina_tensor *results) {
  if (kina_status status = begin(context, index))
    return status;
  const kina_entry &entry = program.library.entries[index];
  EntryState &state = context->entries[index];
  auto *sized = static_cast<kina_tensor *>(
      __builtin_alloca((entry.argument_count + 1) * sizeof(kina_tensor)));
  for (int32_t i = 0; i < entry.argument_count; ++i) {
    sized[i] = argumentAt(arguments, i);
    if (!sized[i].sizes && state.isBound && isConstant(entry.arguments[i]))
      sized[i] = state.arguments[i];
    if (kina_status status = checkSizes(context, entry, i, sized[i]))
      return status;
  }
  for (int32_t i = 0; i < entry.result_count; ++i) {
    const kina_parameter &parameter = entry.results[i];
    if (!results || (isDynamic(parameter) && !results[i].sizes))
      return refuse(context, entry, Role::Result, i, "needs `sizes`");
    if (results[i].sizes)
      keepSizes(parameter, {}, results[i].sizes);
  }
  kina_function compute = program.code[index].compute_sizes;
  return compute ? invoke(context, index, compute, sized, results) : KINA_OK;
}

kina_status kina_rt_call(kina_context *context, int32_t index, const kina_tensor *arguments,
                         kina_tensor *results) {
  if (kina_status status = begin(context, index))
    return status;
  context->isStateUnsettled = false;
  const kina_entry &entry = program.library.entries[index];
  EntryState &state = context->entries[index];
  for (int32_t i = 0; i < entry.argument_count; ++i) {
    kina_tensor given = argumentAt(arguments, i);
    if (!isConstant(entry.arguments[i]) && (given.data || !isState(entry.arguments[i])))
      if (kina_status status = checkArgument(context, entry, i, given))
        return status;
  }
  protectArguments(context, entry, arguments);
  if (!state.isBound || (state.hasConstants && changesConstants(entry, *state.binding, arguments)))
    if (kina_status status = bindForCall(context, index, arguments))
      return status;
  if (state.hasConstants || state.hasState || program.code[index].prepared_count || !arguments) {
    for (int32_t i = 0; i < entry.argument_count; ++i)
      if (!isConstant(entry.arguments[i]))
        state.arguments[i] = argumentAt(arguments, i);
    arguments = state.arguments;
  }
  return state.hasState ? runWithVariables(context, index, results)
                        : runBound(context, index, arguments, results);
}
