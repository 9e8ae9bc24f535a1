/* The one interface to a compiled library. C99.

   It only grows. Enumerations and flags gain values, `kina_options` and `kina_library` gain fields
   at their ends and carry their sizes, and `reserved` fields, zero until then, gain meanings. */
#ifndef KINA_ABI_H
#define KINA_ABI_H

#include "kina/elements.h"

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KINA_FORMAT_VERSION 1

typedef enum kina_status {
  KINA_OK,
  KINA_INVALID_ARGUMENT,
  KINA_OUT_OF_MEMORY,
  /* One of the program's own checks, such as that two sizes agree. */
  KINA_CHECK_FAILED,
  KINA_IO_ERROR,
  /* The machine lacks what the library needs: an instruction, a device or a system library. */
  KINA_UNAVAILABLE,
  KINA_DEVICE_ERROR,
  KINA_COMMUNICATION_ERROR,
  KINA_INTERRUPTED
} kina_status;

/* Dense, row-major and aligned to its element. */
typedef struct kina_tensor {
  void *data;
  /* One for each dimension. May be null when none is dynamic. */
  int64_t *sizes;
  /* Only for a result with dynamic sizes: the bytes that the caller offers at `data`. With 0, the
     call points `data` at the context's own memory, which lasts until the next call has ended. */
  int64_t capacity;
} kina_tensor;

typedef enum kina_place { KINA_ON_HOST, KINA_ON_DEVICE } kina_place;

/* A tensor that may be in a GPU's memory. `tensor.sizes` is always in the host's.

   A device address can be offset by bytes, but the host cannot read through it. With CUDA it is the
   driver's own, and may come from any allocator of the device's primary context. With Vulkan it
   comes from `device_allocate`, and serves every context and library of the process on that device.
   One that is not a multiple of `kina_device.alignment` costs a copy on the device.

   A result on the device with null `data` (or, if its sizes are dynamic, with `capacity` 0) is
   allocated by the call, and is then the caller's to pass to `device_free`. It stays null if it is
   empty or the call fails. */
typedef struct kina_placed_tensor {
  kina_tensor tensor;
  int32_t place; /* A kina_place. */
  int32_t reserved;
} kina_placed_tensor;

enum {
  /* Keeps its value between calls, as a weight does. */
  KINA_PARAMETER_CONSTANT = 1,
  /* A constant that binding reads, to pack it or to compute from it. */
  KINA_PARAMETER_READ_BY_BINDING = 2,
  /* A constant that calls read. With KINA_BORROW_CONSTANTS, it must last while it is bound. */
  KINA_PARAMETER_READ_BY_CALLS = 4,
  /* An argument that the context keeps: its result, `donated_to`, is its value in the next call. */
  KINA_PARAMETER_STATE = 8,
  /* An integer that the source declared signed, so that no file of unsigned ones stands for it. */
  KINA_PARAMETER_SIGNED = 16,
  /* State that starts as zeros, unless it is given a first value. */
  KINA_PARAMETER_ZEROED = 32
};

/* An argument or result. */
typedef struct kina_parameter {
  const char *name;
  const int64_t *sizes; /* KINA_DYNAMIC where the call decides. */
  /* For each dimension, a number that it shares with the entry's other dimensions that must equal
     it; -1 for a static one. Null when all are static. */
  const int32_t *size_symbols;
  int64_t bytes; /* KINA_DYNAMIC if a size is. */
  int32_t rank;
  int32_t element_type; /* A kina_element_type. */
  uint32_t flags;       /* KINA_PARAMETER_* */
  int32_t donated_to;   /* The result that may share this argument's memory, or -1. */
  const void *reserved[2];
} kina_parameter;

typedef struct kina_entry {
  const char *name;
  const kina_parameter *arguments;
  const kina_parameter *results;
  int32_t argument_count;
  int32_t result_count;
  const void *reserved[2];
} kina_entry;

/* Supplies a context's memory. Only threads that are inside the library's functions call it. */
typedef struct kina_allocator {
  void *user;
  /* Returns null to refuse. */
  void *(*allocate)(void *user, size_t bytes, size_t alignment);
  void (*release)(void *user, void *memory, size_t bytes);
} kina_allocator;

/* Takes the place of a context's own threads. */
typedef struct kina_thread_pool {
  void *user;
  /* Calls `task(state, i)` once for each i in [0, count), on any threads and in any order, and
     returns when all have ended. `count` is at most `kina_options.threads`. */
  void (*run)(void *user, void (*task)(void *state, int32_t index), void *state, int32_t count);
} kina_thread_pool;

typedef struct kina_named_tensor {
  const char *name;
  void *data;
  const int64_t *sizes;
  int32_t rank;
  int32_t element_type;
} kina_named_tensor;

/* What a program's own `print`, `load` and `save` do. With a null hook they use standard output
   and files. */
typedef struct kina_io {
  void *user;
  /* The line has no newline at its end. */
  void (*print)(void *user, const char *line);
  /* Fills in the elements of each tensor. */
  kina_status (*load)(void *user, const char *path, const kina_named_tensor *tensors,
                      int32_t count);
  kina_status (*save)(void *user, const char *path, const kina_named_tensor *tensors,
                      int32_t count);
  /* Binding has finished reading this constant. Freeing it here keeps the weights from being in
     memory twice. Not called for a constant on the device. */
  void (*constant_read)(void *user, int32_t entry, int32_t argument);
} kina_io;

/* Stops a call that runs long. For a library that has KINA_LIBRARY_POLLS. */
typedef struct kina_interrupt {
  void *user;
  /* Asked on the calling thread between two steps of a loop, about ten times a second. Anything but
     0 ends the call with KINA_INTERRUPTED. */
  int32_t (*should_stop)(void *user);
} kina_interrupt;

/* Runs the functions that a program leaves to its caller, such as JAX's `pure_callback`. A
   library's header has a typed table that fills this in. */
typedef struct kina_callbacks {
  void *user;
  /* Fills in the elements of the results of callback `number`, on the calling thread. The tensors
     have no names, and last until it returns. Any status but KINA_OK ends the call with that
     status; KINA_UNAVAILABLE says that there is no such callback. */
  kina_status (*call)(void *user, int32_t number, const kina_named_tensor *arguments,
                      int32_t argument_count, const kina_named_tensor *results,
                      int32_t result_count);
} kina_callbacks;

/* A stretch of time that one thread spent on a kernel. */
typedef struct kina_trace_event {
  int64_t kernel; /* Its position among those that `profile` gives. */
  int64_t begin;  /* Nanoseconds of CLOCK_MONOTONIC. */
  int64_t end;
  /* The tasks that the thread ran, of a kernel that threads share. The count is 0 for a whole run
     of a kernel, as the calling thread sees it. */
  int64_t first_task;
  int64_t task_count;
} kina_trace_event;

/* Follows the CPU's kernels in a library compiled for profiling. Other libraries never call it. */
typedef struct kina_tracer {
  void *user;
  /* Called on the thread that did the work, as soon as it has, and so on several at once. */
  void (*record)(void *user, const kina_trace_event *event);
} kina_tracer;

/* Holds all state. One thread at a time may use it; contexts are independent. */
typedef struct kina_context kina_context;

enum {
  /* Binding copies no constant that calls can read where it lies. */
  KINA_BORROW_CONSTANTS = 1
};

/* Start from KINA_DEFAULT_OPTIONS. The context keeps a copy. */
typedef struct kina_options {
  uint64_t size;   /* sizeof(kina_options) */
  int32_t threads; /* 0: the cores that affinity and the cgroup quota allow. */
  int32_t device;  /* 0: the default GPU. Otherwise 1 + its number in `kina devices`. */
  /* A checkpoint that supplies constants and state, by name or else by position: a safetensors,
     GGUF or npz file, an index of safetensors files, or a folder of them. */
  const char *weights;
  kina_allocator allocator;
  kina_thread_pool thread_pool;
  kina_io io;
  /* A context with the same allocator, which may be in a call but must not be binding constants.
     Equal weights of the two are in memory once. If it is of the same library and `device`, the new
     context starts with its constants bound. Either may be destroyed first. */
  const kina_context *share_with;
  uint64_t flags; /* KINA_BORROW_CONSTANTS */
  kina_interrupt interrupt;
  /* Without it, a call fails only if it reaches a callback. */
  kina_callbacks callbacks;
  kina_tracer tracer;
} kina_options;

#define KINA_DEFAULT_OPTIONS                                                                       \
  {sizeof(kina_options), 0, 0, 0, {0, 0, 0}, {0, 0}, {0, 0, 0, 0, 0}, 0, 0, {0, 0}, {0, 0}, {0, 0}}

/* A kernel's share of the calls so far, in a library compiled for profiling. */
typedef struct kina_kernel_profile {
  const char *description;
  const char *location;
  int64_t flops; /* Of one run; 0 where sizes are dynamic. */
  int64_t bytes;
  int64_t runs;
  int64_t nanoseconds;
} kina_kernel_profile;

/* A context's GPU. It lasts as long as the context, and its counts stay up to date. */
typedef struct kina_device {
  const char *name;
  /* What the user should be told, or null: that the default device is a software one. */
  const char *warning;
  int32_t number; /* In `kina devices`. With CUDA, the driver's ordinal. */
  int32_t alignment;
  /* What this context has moved between the host and the device so far. */
  int64_t bytes_uploaded;
  int64_t bytes_downloaded;
} kina_device;

enum {
  /* Runs some or all of its work on a device of this kind. At most one is set. */
  KINA_LIBRARY_USES_VULKAN = 1,
  KINA_LIBRARY_USES_CUDA = 2,
  /* Its programs have no `save`. */
  KINA_LIBRARY_SAVES_NOTHING = 4,
  /* Has a loop, which `kina_options.interrupt` can stop. */
  KINA_LIBRARY_POLLS = 8
};

typedef struct kina_library {
  uint32_t format_version;
  uint32_t size; /* sizeof(kina_library) when the library was compiled. */
  const kina_entry *entries;
  int32_t entry_count;
  uint32_t flags; /* KINA_LIBRARY_* */
  /* The triple and processor that it was compiled for. */
  const char *triple;
  const char *processor;
  /* A context's memory for intermediates of static size: shared, and for each thread. */
  int64_t arena_bytes;
  int64_t scratch_bytes;

  /* `options` may be null. After a failure too, `*context` is to be destroyed, and until then
     `error_message` tells the cause. */
  kina_status (*create)(const kina_options *options, kina_context **context);
  /* Takes a snapshot of an entry's constant arguments, does the work that depends only on them, and
     starts its state from the values given. One without data, or every one if `arguments` is null,
     comes from the weights file. Repeat it when a constant's elements have changed. */
  kina_status (*bind_constants)(kina_context *context, int32_t entry, const kina_tensor *arguments);
  /* Checks the arguments' sizes and fills in each result's `sizes`, with KINA_DYNAMIC for one that
     depends on data. Reads and writes no `data`. */
  kina_status (*result_sizes)(kina_context *context, int32_t entry, const kina_tensor *arguments,
                              kina_tensor *results);
  /* `arguments` has a place for every argument. Constants are bound first if they never were, or
     if one's address has changed; a constant without data stays as it is bound. No result may
     overlap an argument, other than one that is donated to it. State without data is the context's
     own, and is updated in place; its result then gets a copy, unless that has no data either. */
  kina_status (*call)(kina_context *context, int32_t entry, const kina_tensor *arguments,
                      kina_tensor *results);
  void (*destroy)(kina_context *context);
  /* The source location and cause of the last failure. Never null, even if `context` is. */
  const char *(*error_message)(const kina_context *context);
  /* Returns the number of kernels. */
  int32_t (*profile)(const kina_context *context, const kina_kernel_profile **kernels);

  /* From here to `wait`, these are for libraries that use a GPU; ask KINA_HAS_DEVICE_TENSORS.

     `stream` is a CUstream or cudaStream_t, and null is CUDA's legacy default stream, on which
     `call` and `bind_constants` work. Work runs after what that stream holds and after the
     context's earlier work. Vulkan ignores `stream`: all of a process's work on a device runs in
     the order in which it was given. */

  /* Opens the device. A caller that does this first takes over showing its `warning`, which is
     otherwise printed to standard error. */
  kina_status (*open_device)(kina_context *context, const kina_device **device);
  /* Like `bind_constants`, and waits for its work. */
  kina_status (*bind_placed)(kina_context *context, int32_t entry,
                             const kina_placed_tensor *arguments, void *stream);
  /* Like `call`. If no result is on the host, it returns once the work is queued; arguments on the
     host have been read by then, and results' sizes are filled in. A donated argument whose result
     has the same address is updated in place, which keeps state on the device. */
  kina_status (*call_placed)(kina_context *context, int32_t entry,
                             const kina_placed_tensor *arguments, kina_placed_tensor *results,
                             void *stream);
  /* Memory for use on `stream`, aligned to 256 bytes; null for 0 bytes. It outlives the context and
     the library. Freed memory is kept for reuse, so this is cheap enough for every call. */
  kina_status (*device_allocate)(kina_context *context, int64_t bytes, void **data, void *stream);
  /* Does not wait: work that is queued on `stream` may still use the memory. Any thread may call
     this at any time, through any library of the same kind. Null is ignored, and any other address
     that was not allocated gives KINA_INVALID_ARGUMENT. */
  kina_status (*device_free)(void *data, void *stream);
  /* Returns when `from` has been read. */
  kina_status (*upload)(kina_context *context, void *to, const void *from, int64_t bytes,
                        void *stream);
  /* Returns when `to` has been written. */
  kina_status (*download)(kina_context *context, void *to, const void *from, int64_t bytes,
                          void *stream);
  /* Waits for all of the context's work, and reports a failure of it. `destroy` waits too. */
  kina_status (*wait)(kina_context *context);

  /* These copy an argument with KINA_PARAMETER_STATE to and from the host's memory. */
  kina_status (*read_state)(kina_context *context, int32_t entry, int32_t argument, void *to);
  kina_status (*write_state)(kina_context *context, int32_t entry, int32_t argument,
                             const void *from);
  /* Returns all of an entry's state to the values that it was bound with. */
  kina_status (*reset_state)(kina_context *context, int32_t entry);

  /* Ask KINA_CHECKS_MODEL for these two. */

  /* Whether the last call failed after it had begun to change state. The context then refuses to
     use or to read its own, until that is written, reset or bound again. */
  int32_t (*has_lost_state)(const kina_context *context);
  /* What the program asks of its weights file, in a form that only Kina reads. */
  const char *expectations;
} kina_library;

/* Whether a library takes snapshots, and has `share_with`, `flags` and the functions for state. */
#define KINA_OWNS_WEIGHTS(library) ((library)->size > offsetof(kina_library, reset_state))

/* Whether a library has `has_lost_state` and `expectations`. */
#define KINA_CHECKS_MODEL(library) ((library)->size > offsetof(kina_library, expectations))

/* Whether a library has the functions from `open_device` to `wait`. */
#define KINA_HAS_DEVICE_TENSORS(library)                                                           \
  ((library)->size > offsetof(kina_library, wait) && (library)->wait)

/* What every shared library exports, for programs that load it with dlopen. */
const kina_library *kina_query_library(void);

#ifdef __cplusplus
}
#endif

#endif
