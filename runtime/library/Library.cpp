// The exported interface, and the memory and failures behind it.
#include "base/Cores.h"
#include "base/Pages.h"
#include "library/Context.h"

#include <inttypes.h>
#include <stdlib.h>

namespace kina::rt {

static const kina_program &program = kina_rt_program;

kina_status fail(kina_context *context, kina_status status, const char *message) {
  int32_t none = KINA_OK;
  if (__atomic_compare_exchange_n(&context->status, &none, status, /*weak=*/false, __ATOMIC_RELAXED,
                                  __ATOMIC_RELAXED)) {
    context->error.clear();
    context->error.add("%s", message);
  }
  return status;
}

static kina_status failToAllocate(kina_context *context, int64_t bytes) {
  Message message;
  message.add("cannot allocate %" PRId64 " bytes", bytes);
  return fail(context, KINA_OUT_OF_MEMORY, message.text());
}

bool keepMapped(kina_context *context, const void *mapping, size_t bytes) {
  auto *loan = static_cast<Loan *>(malloc(sizeof(Loan)));
  if (!loan) {
    munmap(const_cast<void *>(mapping), bytes);
    return false;
  }
  *loan = {const_cast<void *>(mapping), bytes, *context->currentLoans};
  *context->currentLoans = loan;
  return true;
}

static void releaseLoans(Loan *&loans) {
  while (Loan *loan = loans) {
    loans = loan->next;
    munmap(loan->mapping, loan->bytes);
    free(loan);
  }
}

template <typename T>
static T *allocateZeroed(int64_t count) {
  return static_cast<T *>(calloc(count > 0 ? count : 1, sizeof(T)));
}

static void destroy(kina_context *context) {
  if (!context)
    return;
  if (context->pool)
    context->destroyPool(context->pool);
  releaseLoans(context->callLoans);
  for (int64_t i = 0; context->entries && i < program.entry_count; ++i) {
    releaseLoans(context->entries[i].loans);
    releasePages(context->entries[i].constants, program.code[i].constant_bytes);
  }
  for (int64_t i = 0; context->slots && i < program.slot_count; ++i)
    releasePages(context->slots[i].memory, context->slots[i].bytes);
  releasePages(context->arena, program.arena_bytes);
  releasePages(context->scratch, program.scratch_bytes);
  free(context->entries);
  free(context->slots);
  free(context->kernels);
  free(context);
}

static kina_status create(const kina_options *options, kina_context **result) {
  kina_options known = {};
  if (options)
    memcpy(&known, options, options->size < sizeof(known) ? options->size : sizeof(known));
  if (!result || known.threads < 0)
    return KINA_INVALID_ARGUMENT;
  kina_context *context = *result = allocateZeroed<kina_context>(1);
  if (!context)
    return KINA_OUT_OF_MEMORY;
  context->threads = known.threads > 0 ? known.threads : availableCores();
  context->arena = allocatePages(program.arena_bytes);
  context->scratch = allocatePages(program.scratch_bytes);
  context->entries = allocateZeroed<EntryState>(program.entry_count);
  context->slots = allocateZeroed<Slot>(program.slot_count);
  context->kernels = allocateZeroed<kina_kernel_profile>(program.kernel_count);
  if (!context->arena || !context->scratch || !context->entries || !context->slots ||
      !context->kernels) {
    destroy(context);
    *result = nullptr;
    return KINA_OUT_OF_MEMORY;
  }
  for (int64_t i = 0; i < program.kernel_count; ++i)
    context->kernels[i] = program.kernels[i];
  return KINA_OK;
}

/// What is wrong with the description of a tensor, or null.
static const char *findProblem(const kina_parameter &parameter, const kina_tensor &tensor,
                               bool isResult) {
  bool isDynamic = false, isEmpty = false;
  for (int32_t dim = 0; dim < parameter.rank; ++dim) {
    int64_t size = parameter.sizes[dim];
    isDynamic |= size == KINA_DYNAMIC;
    if (tensor.sizes && !isResult) {
      if (size == KINA_DYNAMIC ? tensor.sizes[dim] < 0 : tensor.sizes[dim] != size)
        return "has the wrong sizes";
      size = tensor.sizes[dim];
    }
    isEmpty |= size == 0;
  }
  if (isDynamic && !tensor.sizes)
    return "needs `sizes`";
  return tensor.data || isEmpty || (isDynamic && isResult) ? nullptr : "has no data";
}

enum class Tensors : uint8_t { Constants, Arguments, Results };

static bool check(kina_context *context, const kina_entry &entry, const kina_tensor *tensors,
                  Tensors which) {
  bool areResults = which == Tensors::Results;
  const kina_parameter *parameters = areResults ? entry.results : entry.arguments;
  for (int32_t i = 0, count = areResults ? entry.result_count : entry.argument_count; i < count;
       ++i) {
    if (which == Tensors::Constants && !parameters[i].is_constant)
      continue;
    if (const char *problem =
            tensors ? findProblem(parameters[i], tensors[i], areResults) : "is missing") {
      Message message;
      message.add("%s %d of @%s %s", areResults ? "result" : "argument", i, entry.name, problem);
      fail(context, KINA_INVALID_ARGUMENT, message.text());
      return false;
    }
  }
  return true;
}

/// Forgets the last failure, and checks the number of the entry.
static bool begin(kina_context *context, int32_t entry) {
  if (!context)
    return false;
  context->status = KINA_OK;
  context->error.clear();
  if (entry >= 0 && entry < program.entry_count)
    return true;
  fail(context, KINA_INVALID_ARGUMENT, "the library has no such entry");
  return false;
}

static kina_status invoke(kina_context *context, int32_t entry, kina_function function,
                          Loan *&loans, const kina_tensor *arguments, kina_tensor *results) {
  // An argument may be a result of the last call, so old loans last until this one is over.
  Loan *oldLoans = loans;
  loans = nullptr;
  context->currentLoans = &loans;
  kina_frame frame = {context, context->arena, context->entries[entry].constants, context->scratch};
  int32_t status = function(&frame, arguments, results);
  releaseLoans(oldLoans);
  return kina_status(context->status != KINA_OK ? context->status : status);
}

static kina_status bindConstants(kina_context *context, int32_t entry,
                                 const kina_tensor *arguments) {
  if (!begin(context, entry) ||
      !check(context, program.entries[entry], arguments, Tensors::Constants))
    return KINA_INVALID_ARGUMENT;
  const kina_entry_code &code = program.code[entry];
  EntryState &state = context->entries[entry];
  if (!state.constants)
    state.constants = allocatePages(code.constant_bytes);
  if (!state.constants)
    return failToAllocate(context, code.constant_bytes);
  kina_status status = KINA_OK;
  if (code.initialize)
    status = invoke(context, entry, code.initialize, state.loans, arguments, nullptr);
  state.isBound = status == KINA_OK;
  return status;
}

static kina_status call(kina_context *context, int32_t entry, const kina_tensor *arguments,
                        kina_tensor *results) {
  if (!begin(context, entry) ||
      !check(context, program.entries[entry], arguments, Tensors::Arguments) ||
      !check(context, program.entries[entry], results, Tensors::Results))
    return KINA_INVALID_ARGUMENT;
  if (!context->entries[entry].isBound)
    if (kina_status status = bindConstants(context, entry, arguments))
      return status;
  return invoke(context, entry, program.code[entry].run, context->callLoans, arguments, results);
}

static const char *errorMessage(const kina_context *context) {
  return context ? context->error.text() : "";
}

static int32_t profile(const kina_context *context, const kina_kernel_profile **kernels) {
  *kernels = context->kernels;
  return int32_t(program.kernel_count);
}

static kina_library library = {
    KINA_FORMAT_VERSION, 0, nullptr, create, bindConstants, call, destroy, errorMessage, profile};

/// Runs when the library is loaded: these two fields come from generated code.
__attribute__((constructor(101))) static void describeEntries() {
  library.entry_count = int32_t(program.entry_count);
  library.entries = program.entries;
}

} // namespace kina::rt

using namespace kina::rt;

__attribute__((visibility("default"))) const kina_library *kina_query_library() { return &library; }

void *kina_rt_reserve(kina_context *context, int64_t slotIndex, int64_t bytes) {
  Slot &slot = context->slots[slotIndex];
  if (bytes < 0) {
    fail(context, KINA_OUT_OF_MEMORY, "a tensor's size is negative or too large");
    return nullptr;
  }
  if (slot.memory && size_t(bytes) <= slot.bytes)
    return slot.memory;
  releasePages(slot.memory, slot.bytes);
  // Growing by half at least keeps a loop of ever larger values from mapping on every step.
  size_t roomy = slot.bytes + slot.bytes / 2;
  slot.bytes = mappedLength(roomy > size_t(bytes) ? roomy : bytes);
  slot.memory = allocatePages(slot.bytes);
  if (!slot.memory) {
    slot.bytes = 0;
    failToAllocate(context, bytes);
  }
  return slot.memory;
}

int32_t kina_rt_fail(kina_context *context, const char *message, const int64_t *values,
                     int64_t valueCount) {
  Message text;
  while (*message) {
    if (message[0] == '{' && message[1] >= '0' && message[1] <= '9') {
      char *end = nullptr;
      long position = strtol(message + 1, &end, 10);
      if (*end == '}' && position < valueCount) {
        text.add("%" PRId64, values[position]);
        message = end + 1;
        continue;
      }
    }
    text.add("%c", *message++);
  }
  return fail(context, KINA_CHECK_FAILED, text.text());
}
