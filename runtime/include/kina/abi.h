/* The one interface to a compiled library. C99. */
#ifndef KINA_ABI_H
#define KINA_ABI_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KINA_FORMAT_VERSION 1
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

typedef enum kina_status {
  KINA_OK,
  KINA_INVALID_ARGUMENT,
  KINA_OUT_OF_MEMORY,
  KINA_CHECK_FAILED,
  KINA_IO_ERROR,
  KINA_UNAVAILABLE
} kina_status;

/* Dense, row-major and aligned to its element. `sizes` has one entry for each dimension, and may
   be null when none is dynamic. */
typedef struct kina_tensor {
  void *data;
  int64_t *sizes;
} kina_tensor;

typedef struct kina_parameter {
  const char *name;
  const int64_t *sizes; /* KINA_DYNAMIC where the call decides. */
  int32_t rank;
  int32_t element_type; /* A kina_element_type. */
  int32_t is_constant;
  int32_t donated_to; /* The result that may share this argument's memory, or -1. */
} kina_parameter;

typedef struct kina_entry {
  const char *name;
  const kina_parameter *arguments;
  const kina_parameter *results;
  int32_t argument_count;
  int32_t result_count;
} kina_entry;

/* Zero is every field's default. */
typedef struct kina_options {
  uint32_t size;   /* sizeof(kina_options), so that fields can be added. */
  int32_t threads; /* 0: the cores that affinity and the cgroup quota allow. */
} kina_options;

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

typedef struct kina_library {
  uint32_t format_version;
  int32_t entry_count;
  const kina_entry *entries;

  kina_status (*create)(const kina_options *options, kina_context **context);
  /* Runs the entry's initialiser, which reads only the constant arguments. May be repeated. */
  kina_status (*bind_constants)(kina_context *context, int32_t entry, const kina_tensor *arguments);
  /* Takes every argument, the constant ones too, and binds those if that has not been done. The
     caller supplies the memory of each result whose sizes are static. For any other, the call
     fills in `sizes` and points `data` at memory that the context keeps until the next call. */
  kina_status (*call)(kina_context *context, int32_t entry, const kina_tensor *arguments,
                      kina_tensor *results);
  void (*destroy)(kina_context *context);
  /* The source location and cause of the last failure. */
  const char *(*error_message)(const kina_context *context);
  /* Returns the number of kernels. */
  int32_t (*profile)(const kina_context *context, const kina_kernel_profile **kernels);
} kina_library;

/* The one symbol that a library exports. */
const kina_library *kina_query_library(void);

#ifdef __cplusplus
}
#endif

#endif
