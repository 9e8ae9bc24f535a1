/* Written by `kina compile`, which will overwrite any changes. C99.
   The library's own functions are at the end. */
#ifndef KINA_HEADER_layer
#define KINA_HEADER_layer

/* The one interface to a compiled library. C99.

   It only grows. Enumerations and flags gain values, `kina_options` and `kina_library` gain fields
   at their ends and carry their sizes, and `reserved` fields, zero until then, gain meanings. */
#ifndef KINA_ABI_H
#define KINA_ABI_H

/* The element types and sizes of tensors. C99. */
#ifndef KINA_ELEMENTS_H
#define KINA_ELEMENTS_H

#include <stdint.h>

/* Stands for a size that is known only at the call. */
#define KINA_DYNAMIC (-1)

/* i1 takes a byte (0 or 1). 4-bit types are two to a byte, low nibble first. */
typedef enum kina_element_type {
  KINA_I1,
  KINA_I4,
  KINA_I8,
  KINA_I16,
  KINA_I32,
  KINA_I64,
  KINA_U4,
  KINA_U8,
  KINA_U16,
  KINA_U32,
  KINA_U64,
  KINA_F8E4M3FN,
  KINA_F8E5M2,
  KINA_F16,
  KINA_BF16,
  KINA_F32,
  KINA_F64,
  KINA_COMPLEX_F32,
  KINA_COMPLEX_F64
} kina_element_type;

#endif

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
  KINA_COMMUNICATION_ERROR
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

enum {
  /* Keeps its value between calls, as a weight does. */
  KINA_PARAMETER_CONSTANT = 1,
  /* A constant that binding reads, to pack it or to compute from it. */
  KINA_PARAMETER_READ_BY_BINDING = 2,
  /* A constant that calls read, so its memory must last while it is bound. */
  KINA_PARAMETER_READ_BY_CALLS = 4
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
  /* Binding has finished reading this constant. Freeing it here, if calls do not read it, keeps
     the weights from being in memory twice. */
  void (*constant_read)(void *user, int32_t entry, int32_t argument);
} kina_io;

/* Start from KINA_DEFAULT_OPTIONS. The context keeps a copy. */
typedef struct kina_options {
  uint64_t size;   /* sizeof(kina_options) */
  int32_t threads; /* 0: the cores that affinity and the cgroup quota allow. */
  int32_t device;  /* 0: the best Vulkan device. Otherwise 1 + its number in `kina devices`. */
  /* A safetensors file that supplies constant arguments, by name or else by position. */
  const char *weights;
  kina_allocator allocator;
  kina_thread_pool thread_pool;
  kina_io io;
} kina_options;

#define KINA_DEFAULT_OPTIONS {sizeof(kina_options), 0, 0, 0, {0, 0, 0}, {0, 0}, {0, 0, 0, 0, 0}}

/* Holds all state. One thread at a time may use it; contexts are independent. */
typedef struct kina_context kina_context;

/* A kernel's share of the calls so far, in a library compiled for profiling. */
typedef struct kina_kernel_profile {
  const char *description;
  const char *location;
  int64_t flops; /* Of one run; 0 where sizes are dynamic. */
  int64_t bytes;
  int64_t runs;
  int64_t nanoseconds;
} kina_kernel_profile;

enum {
  /* Runs some or all of its work on a Vulkan device. */
  KINA_LIBRARY_USES_VULKAN = 1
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
  /* Takes an entry's constant arguments and does the work that depends only on them. A constant
     without data, or every one if `arguments` is null, comes from the weights file. Repeat it when
     a constant's elements have changed. */
  kina_status (*bind_constants)(kina_context *context, int32_t entry, const kina_tensor *arguments);
  /* Checks the arguments' sizes and fills in each result's `sizes`, with KINA_DYNAMIC for one that
     depends on data. Reads and writes no `data`. */
  kina_status (*result_sizes)(kina_context *context, int32_t entry, const kina_tensor *arguments,
                              kina_tensor *results);
  /* `arguments` has a place for every argument. Constants are bound first if they never were, or
     if one's address has changed; a constant without data stays as it is bound. No result may
     overlap an argument, other than one that is donated to it. */
  kina_status (*call)(kina_context *context, int32_t entry, const kina_tensor *arguments,
                      kina_tensor *results);
  void (*destroy)(kina_context *context);
  /* The source location and cause of the last failure. Never null, even if `context` is. */
  const char *(*error_message)(const kina_context *context);
  /* Returns the number of kernels. */
  int32_t (*profile)(const kina_context *context, const kina_kernel_profile **kernels);
} kina_library;

/* What every shared library exports, for programs that load it with dlopen. */
const kina_library *kina_query_library(void);

#ifdef __cplusplus
}
#endif

#endif

#ifdef __cplusplus
extern "C" {
#endif

const kina_library *layer_library(void);

/* `options` may be null. After a failure too, `*context` has the message and is to be destroyed. */
static inline kina_status layer_create(const kina_options *options, kina_context **context) {
  return layer_library()->create(options, context);
}

static inline void layer_destroy(kina_context *context) {
  layer_library()->destroy(context);
}

static inline const char *layer_error_message(const kina_context *context) {
  return layer_library()->error_message(context);
}

/* Gives @main its constants. A null one comes from the weights file. */
static inline kina_status layer_main_bind(
    kina_context *context,
    const float *in_w /* 16x24xf32 */,
    const float *in_b /* 24xf32 */) {
  kina_tensor arguments[] = {
      {(void *)(uintptr_t)in_w, 0, 0},
      {(void *)(uintptr_t)in_b, 0, 0},
      {0, 0, 0}};
  return layer_library()->bind_constants(context, 0, arguments);
}

/* The sizes of the results of @main; KINA_DYNAMIC where data decides. */
static inline kina_status layer_main_sizes(
    kina_context *context,
    int64_t in_x_size0,
    int64_t out_0_sizes[2]) {
  int64_t in_x_sizes[] = {in_x_size0, 16};
  kina_tensor arguments[] = {
      {0, 0, 0},
      {0, 0, 0},
      {0, in_x_sizes, 0}};
  kina_tensor results[] = {
      {0, out_0_sizes, 0}};
  return layer_library()->result_sizes(context, 0, arguments, results);
}

/* Calls @main. */
static inline kina_status layer_main(
    kina_context *context,
    const float *in_x /* ?x16xf32 */,
    int64_t in_x_size0,
    float **out_0 /* ?x24xf32 */,
    int64_t out_0_capacity /* bytes at *out_0; with 0, the call sets it */,
    int64_t out_0_sizes[2]) {
  int64_t in_x_sizes[] = {in_x_size0, 16};
  kina_tensor arguments[] = {
      {0, 0, 0},
      {0, 0, 0},
      {(void *)(uintptr_t)in_x, in_x_sizes, 0}};
  kina_tensor results[] = {
      {out_0_capacity ? *out_0 : 0, out_0_sizes, out_0_capacity}};
  kina_status status = layer_library()->call(context, 0, arguments, results);
  if (status == KINA_OK)
    *out_0 = (float *)results[0].data;
  return status;
}

#ifdef __cplusplus
}
#endif

#endif
