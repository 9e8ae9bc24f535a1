/* What generated code and the Vulkan runtime expect of each other. Private to a library.

   Each buffer has a copy on the host and one on the device, and its contents move only when the
   other side needs them. Work for the device is queued until the host needs a result. After a
   failure every function does nothing, and those that return a kina_status return that failure. */
#ifndef KINA_GENERATED_VULKAN_H
#define KINA_GENERATED_VULKAN_H

#include "kina/generated.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The most that Vulkan lets a device ask of a binding's offset. */
#define KINA_VK_ALIGNMENT 256

/* A SPIR-V module whose entry point is `main`. Its bindings are storage buffers of set 0. */
typedef struct kina_vk_shader {
  const uint32_t *words;
  int64_t word_count;
  int64_t binding_count;
  int64_t parameter_bytes; /* Of its push constants. */
  int64_t shared_bytes;
} kina_vk_shader;

typedef struct kina_vk_buffer {
  int64_t arena_offset; /* -1 for a buffer with memory of its own. */
  int64_t bytes;        /* KINA_DYNAMIC for one that grows. */
} kina_vk_buffer;

typedef struct kina_vk_binding {
  int32_t buffer;
  int32_t is_written;
} kina_vk_binding;

/* One use of a shader. */
typedef struct kina_vk_launch {
  const kina_vk_binding *bindings;
  const char *location; /* Empty, or ending in ": ". */
  int32_t shader;
  int32_t profile; /* Its row in the profile, or -1. */
} kina_vk_launch;

/* Rows of the profile, counted from `kina_vk_program.profile`. */
enum { KINA_VK_UPLOAD, KINA_VK_DOWNLOAD, KINA_VK_COPY, KINA_VK_SUBMIT };

typedef struct kina_vk_program {
  const kina_vk_shader *shaders;
  const kina_vk_buffer *buffers;
  int64_t shader_count;
  int64_t buffer_count;
  int64_t profile; /* -1 in a library that does not profile. */
} kina_vk_program;

/* Defined by generated code. */
extern const kina_vk_program kina_rt_vk_program;

typedef struct kina_vk_session kina_vk_session;

/* Begins a function, and opens the device if this is the context's first. Null on failure. */
kina_vk_session *kina_rt_vk_begin(kina_context *context);

typedef enum kina_vk_contents {
  KINA_VK_UNDEFINED,
  /* The host's copy is new. */
  KINA_VK_FROM_HOST,
  KINA_VK_UNCHANGED
} kina_vk_contents;

/* Tells a buffer's size and the address of the host's copy, before any other use. */
void kina_rt_vk_define(kina_vk_session *session, int32_t buffer, void *host, int64_t bytes,
                       int32_t contents);

/* Workgroups fill rows of at most 65535, and the last row may hold a few more than were asked for.
   `loop_steps` bounds the iterations of any one invocation. */
void kina_rt_vk_dispatch(kina_vk_session *session, const kina_vk_launch *launch,
                         const void *parameters, int64_t groups, int64_t loop_steps);

/* Copies on the side that has the contents; `prefers_device` decides if both do. */
void kina_rt_vk_copy(kina_vk_session *session, int32_t to, int32_t from, int32_t prefers_device);

/* Starts bringing the host's copy up to date, so that several buffers can share one wait. */
void kina_rt_vk_fetch(kina_vk_session *session, int32_t buffer);

/* Lets the host use its copy. Waits for the device only if that copy is out of date. */
int32_t kina_rt_vk_acquire(kina_vk_session *session, int32_t buffer, int32_t will_write);

/* Waits for all work and every fetch. */
int32_t kina_rt_vk_finish(kina_vk_session *session);

#ifdef __cplusplus
}
#endif

#endif
