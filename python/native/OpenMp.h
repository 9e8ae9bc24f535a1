// Runs kernels on another library's OpenMP threads.
#pragma once

#include "kina/abi.h"

namespace kina::python {

/// `parallel` is the address of that library's `GOMP_parallel`.
kina_thread_pool openMpPool(uintptr_t parallel);

} // namespace kina::python
