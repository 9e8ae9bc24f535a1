#include "library/Context.h"
#include "library/ThreadPool.h"

using kina::rt::ThreadPool;

void kina_rt_parallel(kina_context *context, kina_kernel kernel, const void *captures,
                      int64_t count) {
  if (count <= 0)
    return;
  if (count > 1 && context->threads > 1 && !context->pool) {
    context->pool =
        ThreadPool::create(context->threads, context->scratch, kina_rt_program.scratch_bytes);
    context->destroyPool = [](ThreadPool *pool) { pool->destroy(); };
  }
  if (count > 1 && context->pool)
    context->pool->run(kernel, captures, count);
  else
    kernel(captures, 0, count, context->scratch);
}
