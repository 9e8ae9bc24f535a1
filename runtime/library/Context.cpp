// Creates and destroys contexts.
#include "library/Context.h"

#include "base/Cores.h"
#include "base/Pages.h"
#include "library/Binding.h"
#include "library/Checks.h"
#include "library/Memory.h"
#include "library/Processor.h"
#include "library/Weights.h"

namespace kina::rt {

static const kina_program &program = kina_rt_program;

/// More is a mistake, and would take long to fail.
constexpr int32_t kMostThreads = 4096;

/// Places a context's tables after it. With no context, it only measures them.
static size_t layOut(kina_context *context) {
  size_t bytes = sizeof(kina_context);
  auto place = [&]<typename T>(T *&table, int64_t count) {
    table = context ? reinterpret_cast<T *>(reinterpret_cast<char *>(context) + bytes) : nullptr;
    bytes += roundUp(count * sizeof(T), alignof(int64_t));
  };
  kina_context unplaced;
  kina_context &tables = context ? *context : unplaced;
  place(tables.entries, program.library.entry_count);
  place(tables.slots, program.slot_count);
  place(tables.kernels, program.kernel_count);
  for (int32_t i = 0; i < program.library.entry_count; ++i) {
    const kina_entry &entry = program.library.entries[i];
    EntryState unplacedState = {};
    EntryState &state = context ? context->entries[i] : unplacedState;
    for (int32_t j = 0; j < entry.argument_count; ++j) {
      state.hasConstants |= isConstant(entry.arguments[j]);
      state.hasState |= isState(entry.arguments[j]);
    }
    place(state.arguments, entry.argument_count + program.code[i].prepared_count);
    place(state.isBoundOnDevice, entry.argument_count + program.code[i].prepared_count);
    place(state.variables, entry.argument_count);
    place(state.isLost, entry.argument_count);
    place(state.addressOrder, entry.argument_count + entry.result_count);
    for (int32_t j = 0; context && j < entry.argument_count + entry.result_count; ++j)
      state.addressOrder[j] = j;
  }
  return bytes;
}

/// What is wrong with the options, or null. Takes what it can of them in any case.
static const char *readOptions(const kina_options *given, kina_options &known) {
  if (!given)
    return nullptr;
  // A caller built with an older header leaves the later fields zero.
  constexpr uint64_t kFirstSize = offsetof(kina_options, io) + sizeof(kina_io), kLargestSize = 4096;
  if (given->size < kFirstSize || given->size > kLargestSize)
    return "the options have the wrong `size`; start from KINA_DEFAULT_OPTIONS";
  memcpy(&known, given, given->size < sizeof(known) ? given->size : sizeof(known));
  for (size_t offset = sizeof(known); offset < given->size; ++offset)
    if (reinterpret_cast<const char *>(given)[offset] != 0)
      return "an option is set that is newer than this library";
  if (known.threads < 0 || known.threads > kMostThreads)
    return "`threads` must be from 0 to 4096";
  if (known.weights && !program.weights_reader)
    return "there are `weights`, but the library was compiled with no constant arguments";
  if (known.flags & ~uint64_t(KINA_BORROW_CONSTANTS))
    return "a flag is set that is newer than this library";
  if (const kina_context *other = known.share_with; other && other->storeLayout == kStoreLayout) {
    if (memcmp(&other->store->allocator, &known.allocator, sizeof(kina_allocator)) != 0)
      return "`share_with` is a context with another `allocator`";
  }
  return known.device < 0 ? "`device` cannot be negative" : nullptr;
}

/// Allocates all that calls with static sizes need, so that even the first allocates nothing.
static bool prepare(kina_context *context) {
  if (const char *feature = findMissingFeature(program.features)) {
    Message message;
    message.add("code for %s cannot run on this machine, which lacks %s", program.library.processor,
                feature);
    fail(context, KINA_UNAVAILABLE, message.text());
    return false;
  }
  if (context->options.threads == 0)
    context->options.threads = availableCores();
  for (int64_t i = 0; i < program.kernel_count; ++i)
    context->kernels[i] = program.kernels[i];

  auto reserve = [&](char *&block, int64_t bytes) {
    block = bytes == 0 ? nullptr : allocateBlock(context, bytes);
    return block || bytes == 0;
  };
  return joinStore(context, context->options.share_with) &&
         reserve(context->arena, program.library.arena_bytes) &&
         reserve(context->scratch, program.library.scratch_bytes) &&
         (!program.start_workers || program.start_workers(context) == KINA_OK);
}

} // namespace kina::rt

using namespace kina::rt;

kina_status kina_rt_create(const kina_options *options, kina_context **result) {
  if (!result)
    return KINA_INVALID_ARGUMENT;
  kina_options known = {};
  const char *problem = readOptions(options, known);
  size_t bytes = layOut(nullptr);
  kina_context *context = *result =
      static_cast<kina_context *>(allocateRecord(known.allocator, bytes));
  if (!context)
    return KINA_OUT_OF_MEMORY;
  context->program = &program;
  context->options = known;
  context->bytes = bytes;
  layOut(context);
  if (problem)
    return fail(context, KINA_INVALID_ARGUMENT, problem);
  context->isUsable = prepare(context);
  if (context->isUsable)
    context->isUsable = startBindings(context, known.share_with);
  if (context->isUsable && known.weights)
    context->isUsable = program.weights_reader->open(context, known.weights) == KINA_OK;
  return kina_status(context->status);
}

void kina_rt_destroy(kina_context *context) {
  if (!context)
    return;
  if (context->program != &program)
    return context->program->library.destroy(context);
  while (Attachment *attachment = context->attachments) {
    context->attachments = attachment->next;
    attachment->destroy(context, attachment);
  }
  endBindings(context);
  leaveStore(context);
  for (int64_t i = 0; i < program.slot_count; ++i) {
    const Slot &slot = context->slots[i];
    releaseBlock(context, slot.block.memory, slot.block.bytes);
    releaseBlock(context, slot.spare.memory, slot.spare.bytes);
  }
  releaseBlock(context, context->arena, program.library.arena_bytes);
  releaseBlock(context, context->scratch, program.library.scratch_bytes);
  releaseRecord(context->options.allocator, context, context->bytes);
}

int32_t kina_rt_profile(const kina_context *context, const kina_kernel_profile **kernels) {
  if (!context || !kernels || context->program != &program || !context->isUsable)
    return 0;
  *kernels = context->kernels;
  return int32_t(program.kernel_count);
}
