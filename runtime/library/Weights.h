// Constant arguments from the safetensors file that a context was created with.
#pragma once

#include "library/Context.h"

/// Reached through `kina_program`, so that only a library with constant arguments links it.
struct kina_weights_reader {
  /// Opens the file, and binds each entry whose constants are all in it.
  kina_status (*open)(kina_context *context, const char *path);
  /// Fills in `data` and `sizes` of one constant argument.
  kina_status (*find)(kina_context *context, const kina_entry &entry, int32_t position,
                      kina_tensor &tensor);
  /// Whether `data` came from `find`.
  bool (*holds)(const kina_context *context, const void *data);
  /// Gives up the pages of what came from `find`, if it is part of the mapped file.
  void (*evict)(const kina_context *context, const void *data, size_t bytes);
  /// Gives up all the file's pages. Those that calls read come back.
  void (*evictAll)(const kina_context *context);
};
