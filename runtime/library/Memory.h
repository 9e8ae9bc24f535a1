// Memory before there is a context to record a failure in.
#pragma once

#include "kina/abi.h"

namespace kina::rt {

/// Zeroed and aligned to 128 bytes, or null.
void *allocateRecord(const kina_allocator &allocator, size_t bytes);
void releaseRecord(kina_allocator allocator, void *memory, size_t bytes);

/// Gives a block's pages back to the system, if they are not the caller's. Its contents are lost.
void discardBlock(const kina_context *context, char *memory, size_t bytes);

} // namespace kina::rt
