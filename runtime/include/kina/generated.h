/* What generated code and the runtime expect of each other. Private to a library. */
#ifndef KINA_GENERATED_H
#define KINA_GENERATED_H

#include "kina/abi.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The memory that a generated function works in. Every block is aligned to 64 bytes. */
typedef struct kina_frame {
  kina_context *context;
  char *arena;   /* `arena_bytes` for intermediates; nothing in it outlives a call. */
  char *scratch; /* The calling thread's `scratch_bytes`. */
} kina_frame;

/* Returns a kina_status. An initialiser's results are the entry's prepared values, which follow
   the entry's own `arguments` in its calls. */
typedef int32_t (*kina_function)(const kina_frame *frame, const kina_tensor *arguments,
                                 kina_tensor *results);

typedef struct kina_entry_code {
  kina_function initialize; /* Null when there is nothing to prepare. */
  kina_function run;
  /* Writes the dynamic sizes of the results. Null when every size is static. */
  kina_function compute_sizes;
  /* For each result, the slot in which `run` leaves it, or -1. Null when there is none. */
  const int64_t *result_slots;
  const int64_t *prepared_bytes;
  /* For each argument and then each prepared value, whether the device reads it in a call. */
  const uint8_t *is_read_on_device;
  int64_t prepared_count;
} kina_entry_code;

typedef struct kina_weights_reader kina_weights_reader;
extern const kina_weights_reader kina_rt_weights_reader;

typedef struct kina_program {
  kina_library library;
  const kina_entry_code *code;
  const kina_kernel_profile *kernels; /* With zero counts; a context keeps its own copy. */
  /* The instruction sets that the code may use, as LLVM names them, each between commas. */
  const char *features;
  /* kina_rt_start_workers, or null if no kernel is worth sharing out. */
  kina_status (*start_workers)(kina_context *context);
  /* &kina_rt_weights_reader, or null if no argument is constant or state. */
  const kina_weights_reader *weights_reader;
  /* Like `upload`, from the device. Null if the library uses none. */
  kina_status (*copy_on_device)(kina_context *context, void *to, const void *from, int64_t bytes,
                                void *stream);
  int64_t kernel_count;
  int64_t slot_count;
} kina_program;

/* Defined by generated code. */
extern const kina_program kina_rt_program;

/* The functions of `kina_library`. */
kina_status kina_rt_create(const kina_options *options, kina_context **context);
kina_status kina_rt_bind_constants(kina_context *context, int32_t entry,
                                   const kina_tensor *arguments);
kina_status kina_rt_result_sizes(kina_context *context, int32_t entry, const kina_tensor *arguments,
                                 kina_tensor *results);
kina_status kina_rt_call(kina_context *context, int32_t entry, const kina_tensor *arguments,
                         kina_tensor *results);
void kina_rt_destroy(kina_context *context);
const char *kina_rt_error_message(const kina_context *context);
int32_t kina_rt_profile(const kina_context *context, const kina_kernel_profile **kernels);
kina_status kina_rt_read_state(kina_context *context, int32_t entry, int32_t argument, void *to);
kina_status kina_rt_write_state(kina_context *context, int32_t entry, int32_t argument,
                                const void *from);
kina_status kina_rt_reset_state(kina_context *context, int32_t entry);
int32_t kina_rt_has_lost_state(const kina_context *context);

/* A call says this before it first writes to its state. */
void kina_rt_change_state(kina_context *context);

/* An initialiser calls this once it has read a constant argument, or written a prepared value, for
   the last time. A prepared value may then move. */
void kina_rt_finished_with(kina_context *context, int64_t position);

/* Runs tasks [begin, end) of a kernel; `scratch` belongs to the thread. */
typedef void (*kina_kernel)(const void *captures, int64_t begin, int64_t end, char *scratch);

kina_status kina_rt_start_workers(kina_context *context);

/* How many threads share a kernel. */
int64_t kina_rt_thread_count(const kina_context *context);

/* Runs tasks [0, count) on the context's threads, the caller among them. Results do not depend on
   how the tasks are shared out. */
void kina_rt_parallel(kina_context *context, kina_kernel kernel, const void *captures,
                      int64_t count);

/* The same for the steps of a loop, which may poll. Returns a kina_status. */
int32_t kina_rt_share_loop(kina_context *context, kina_kernel body, const void *captures,
                           int64_t count);

/* Memory for a value of dynamic size. A slot only grows, and its contents are lost when it does.
   Null, with the failure recorded, when `bytes` is negative or cannot be had. */
void *kina_rt_reserve(kina_context *context, int64_t slot, int64_t bytes);

/* Records a failure and returns KINA_CHECK_FAILED. `{0}`, `{1}`, ... stand for `values`. */
int32_t kina_rt_fail(kina_context *context, const char *message, const int64_t *values,
                     int64_t value_count);

/* How often one loop polls. It is zeroed at the start of a call. */
typedef struct kina_pace {
  int64_t steps; /* Generated code's own: minus the steps until it polls. */
  int64_t stride;
  int64_t polled_at;
  int64_t asked_at;
} kina_pace;

/* The steps until the loop is to poll again; or 0, with the failure recorded, if it must stop. */
int64_t kina_rt_poll(kina_context *context, kina_pace *pace);

int64_t kina_rt_clock(void);
/* Counts one run of a kernel that began at `start`, a value of kina_rt_clock. */
void kina_rt_record(kina_context *context, int64_t kernel, int64_t start);
/* The same pair for a kernel that may take less time than the clock does. */
int64_t kina_rt_begin_sample(kina_context *context, int64_t kernel);
void kina_rt_end_sample(kina_context *context, int64_t kernel, int64_t start);
/* kina_rt_parallel and kina_rt_share_loop for kernel `number` of a profile. They tell the context's
   tracer, if it has one, what each thread does. */
void kina_rt_parallel_traced(kina_context *context, kina_kernel kernel, const void *captures,
                             int64_t count, int64_t number);
int32_t kina_rt_share_loop_traced(kina_context *context, kina_kernel body, const void *captures,
                                  int64_t count, int64_t number);

/* The callee of `kina.call_runtime`. `tensors` holds the addresses of the operands, then of the
   results; a callee that lends its results' memory fills those in. Returns a kina_status. */
typedef int32_t (*kina_service)(kina_context *context, const char *const *strings,
                                const int64_t *integers, void **tensors);

#ifdef __cplusplus
}
#endif

#endif
