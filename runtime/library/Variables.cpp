#include "library/Variables.h"

#include "library/Binding.h"
#include "library/Call.h"
#include "library/Checks.h"

namespace kina::rt {

static const kina_program &program = kina_rt_program;

static Location locationOf(const kina_context *context, int32_t index, int32_t position) {
  return {context->entries[index].variables[position], usesDevice(context)};
}

static kina_status assign(kina_context *context, int32_t index, int32_t position, Location from) {
  int64_t bytes = program.library.entries[index].arguments[position].bytes;
  void *&memory = context->entries[index].variables[position];
  if (!memory && usesDevice(context))
    program.library.device_allocate(context, bytes, &memory, streamOf(context));
  else if (!memory)
    memory = allocateBlock(context, bytes);
  if (context->status == KINA_OK)
    transfer(context, locationOf(context, index, position), from, bytes);
  context->entries[index].isLost[position] = memory && context->status != KINA_OK;
  return kina_status(context->status);
}

/// Gives a variable its first value, if it has no value yet.
static kina_status provide(kina_context *context, int32_t index, int32_t position) {
  const EntryState &state = context->entries[index];
  if (state.isLost[position])
    return refuse(context, program.library.entries[index], Role::Argument, position,
                  "is state that a failed call left half changed; reset it, or write it");
  if (state.variables[position])
    return KINA_OK;
  if (const Piece *first = state.isBound ? state.binding->held[position].piece : nullptr)
    return assign(context, index, position, first->location());
  return refuse(context, program.library.entries[index], Role::Argument, position,
                "is state, and has not been given its first value");
}

kina_status resetVariables(kina_context *context, int32_t index) {
  const kina_entry &entry = program.library.entries[index];
  const Held *held = context->entries[index].binding->held;
  for (int32_t i = 0; i < entry.argument_count; ++i)
    if (isState(entry.arguments[i]) && held[i].piece)
      if (kina_status status = assign(context, index, i, held[i].piece->location()))
        return status;
  return KINA_OK;
}

void releaseVariables(kina_context *context, int32_t index) {
  const kina_entry &entry = program.library.entries[index];
  for (int32_t i = 0; i < entry.argument_count; ++i) {
    if (void *memory = context->entries[index].variables[i]; usesDevice(context))
      program.library.device_free(memory, nullptr);
    else
      releaseBlock(context, static_cast<char *>(memory), entry.arguments[i].bytes);
  }
}

kina_status runWithVariables(kina_context *context, int32_t index, kina_tensor *results) {
  const kina_entry &entry = program.library.entries[index];
  EntryState &state = context->entries[index];
  auto *placedArguments = static_cast<kina_placed_tensor *>(
      __builtin_alloca((entry.argument_count + entry.result_count) * sizeof(kina_placed_tensor)));
  kina_placed_tensor *placedResults = placedArguments + entry.argument_count;
  auto *targets =
      static_cast<kina_tensor *>(__builtin_alloca(entry.result_count * sizeof(kina_tensor)));
  for (int32_t i = 0; i < entry.result_count; ++i)
    placedResults[i] = {targets[i] = argumentAt(results, i), isResultOnDevice(context, i)};
  for (int32_t i = 0; i < entry.argument_count; ++i) {
    placedArguments[i] = {state.arguments[i], isArgumentOnDevice(context, i)};
    if (!isState(entry.arguments[i]) || state.arguments[i].data)
      continue;
    if (kina_status status = provide(context, index, i))
      return status;
    int32_t heir = entry.arguments[i].donated_to;
    state.arguments[i].data = targets[heir].data = state.variables[i];
    placedArguments[i].place = placedResults[heir].place = usesDevice(context);
  }

  const Places *given = context->places;
  Places places = {placedArguments, placedResults, streamOf(context)};
  context->places = &places;
  kina_status status = runBound(context, index, state.arguments, targets);
  context->places = given;
  context->isStateUnsettled &= status != KINA_OK;
  for (int32_t i = 0; context->isStateUnsettled && i < entry.argument_count; ++i)
    state.isLost[i] |= state.variables[i] && state.arguments[i].data == state.variables[i];

  for (int32_t i = 0; results && i < entry.result_count; ++i)
    if (isDynamic(entry.results[i]))
      results[i] = targets[i];
  for (int32_t i = 0; results && status == KINA_OK && i < entry.argument_count; ++i) {
    int32_t heir = entry.arguments[i].donated_to;
    if (isState(entry.arguments[i]) && results[heir].data &&
        results[heir].data != targets[heir].data)
      status = transfer(context, {results[heir].data, isResultOnDevice(context, heir)},
                        locationOf(context, index, i), entry.arguments[i].bytes);
  }
  return status;
}

static kina_status beginAccess(kina_context *context, int32_t index, int32_t position,
                               const void *memory) {
  if (kina_status status = begin(context, index))
    return status;
  const kina_entry &entry = program.library.entries[index];
  if (position < 0 || position >= entry.argument_count)
    return fail(context, KINA_INVALID_ARGUMENT, "the entry has no such argument");
  if (!isState(entry.arguments[position]))
    return refuse(context, entry, Role::Argument, position, "is not state");
  if (!memory && entry.arguments[position].bytes != 0)
    return refuse(context, entry, Role::Argument, position, "has no data");
  return KINA_OK;
}

} // namespace kina::rt

using namespace kina::rt;

void kina_rt_change_state(kina_context *context) { context->isStateUnsettled = true; }

int32_t kina_rt_has_lost_state(const kina_context *context) {
  return context && context->program == &program && context->isStateUnsettled;
}

kina_status kina_rt_read_state(kina_context *context, int32_t entry, int32_t argument, void *to) {
  if (kina_status status = beginAccess(context, entry, argument, to))
    return status;
  if (kina_status status = provide(context, entry, argument))
    return status;
  return transfer(context, {to, false}, locationOf(context, entry, argument),
                  program.library.entries[entry].arguments[argument].bytes);
}

kina_status kina_rt_write_state(kina_context *context, int32_t entry, int32_t argument,
                                const void *from) {
  if (kina_status status = beginAccess(context, entry, argument, from))
    return status;
  return assign(context, entry, argument, {const_cast<void *>(from), false});
}

kina_status kina_rt_reset_state(kina_context *context, int32_t index) {
  if (kina_status status = begin(context, index))
    return status;
  const kina_entry &entry = program.library.entries[index];
  const EntryState &state = context->entries[index];
  for (int32_t i = 0; i < entry.argument_count; ++i)
    if (state.variables[i] && !(state.isBound && state.binding->held[i].piece))
      return refuse(context, entry, Role::Argument, i, "was bound with no first value");
  return state.isBound ? resetVariables(context, index) : KINA_OK;
}
