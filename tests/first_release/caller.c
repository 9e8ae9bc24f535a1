/* Calls the layer as the first release's c-api.md shows, through whichever layer.h is found. With
   OTHER, it includes that header too and calls the same layer in a second library. */
#include "expect.h"
#ifdef OTHER_FIRST
#include OTHER
#endif
#include "layer.h"
#ifdef OTHER
#include OTHER
#endif

#include <string.h>

enum { ROWS = 5, INPUTS = 16, OUTPUTS = 24 };

static float w[INPUTS * OUTPUTS], b[OUTPUTS], x[ROWS * INPUTS];
static int blocks, allocations;

static void *allocate(void *user, size_t bytes, size_t alignment) {
  void *memory = NULL;
  (void)user;
  ++blocks, ++allocations;
  return posix_memalign(&memory, alignment < 16 ? 16 : alignment, bytes) ? NULL : memory;
}

static void release(void *user, void *memory, size_t bytes) {
  (void)user, (void)bytes;
  --blocks;
  free(memory);
}

static void check(const float *y, const int64_t *sizes) {
  EXPECT(sizes[0] == ROWS && sizes[1] == OUTPUTS);
  for (int i = 0; i < ROWS; ++i)
    for (int j = 0; j < OUTPUTS; ++j) {
      float sum = b[j];
      for (int k = 0; k < INPUTS; ++k)
        sum += x[i * INPUTS + k] * w[k * OUTPUTS + j];
      EXPECT(y[i * OUTPUTS + j] == (sum > 0 ? sum : 0) * (float)(j + 1));
    }
}

int main(void) {
  for (int i = 0; i < INPUTS * OUTPUTS; ++i)
    w[i] = (float)(i % 7 - 3);
  for (int i = 0; i < OUTPUTS; ++i)
    b[i] = (float)(i - 12);
  for (int i = 0; i < ROWS * INPUTS; ++i)
    x[i] = (float)(i % 5 - 2);

  kina_options options = KINA_DEFAULT_OPTIONS;
  options.weights = "layer.safetensors";
  options.threads = 2;
  options.allocator.allocate = allocate;
  options.allocator.release = release;
  kina_context *context;
  EXPECT(layer_create(&options, &context) == KINA_OK);

  float own[ROWS * OUTPUTS], *y = own;
  int64_t sizes[2] = {0, 0};
  EXPECT(layer_main_sizes(context, ROWS, sizes) == KINA_OK && sizes[0] == ROWS);
  EXPECT(layer_main(context, x, ROWS, &y, sizeof own, sizes) == KINA_OK && y == own);
  check(y, sizes);
  EXPECT(layer_main(context, x, ROWS, &y, 4, sizes) == KINA_INVALID_ARGUMENT);
  EXPECT(strlen(layer_error_message(context)) > 0);

#ifdef OTHER
  kina_context *other;
  EXPECT(other_create(&options, &other) == KINA_OK);
  EXPECT(other_main(other, x, ROWS, &y, 0, sizes) == KINA_OK);
  check(y, sizes);
  other_destroy(other);
#endif

  /* One constant from memory, and the other from the file. The result is the context's. */
  b[3] = 100;
  EXPECT(layer_main_bind(context, NULL, b) == KINA_OK);
  EXPECT(layer_main(context, x, ROWS, &y, 0, sizes) == KINA_OK && y != own);
  check(y, sizes);

  const kina_library *library = layer_library();
  EXPECT(library->format_version == 1 && library->entry_count == 1);
  EXPECT(!strcmp(library->entries[0].arguments[2].name, "x"));
  int64_t xSizes[2] = {ROWS, INPUTS};
  kina_tensor arguments[3] = {{NULL, NULL, 0}, {NULL, NULL, 0}, {x, xSizes, 0}};
  kina_tensor result = {own, sizes, sizeof own};
  EXPECT(library->call(context, 0, arguments, &result) == KINA_OK);
  check(own, sizes);

  layer_destroy(context);
  EXPECT(allocations > 0 && blocks == 0);
  return 0;
}
