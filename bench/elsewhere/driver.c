/* Checks and times one packed library, and prints one line of JSON.

       cc -O2 -I. driver.c -o driver -ldl -lm
       ./driver softmax model.so [DEVICE]

   `call_ms` is the median time of a call, with its transfers. With profiled.so, `kernel_ms` is the
   mean time of a call's kernels alone, by the device's own clock. */
#define _POSIX_C_SOURCE 200809L
#include "kina/abi.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { WARM_UP_MS = 300, SAMPLING_MS = 1000, FEWEST_SAMPLES = 3, MOST_SAMPLES = 100000 };
static const double TOLERANCE = 1e-4;

static const kina_library *library;
static kina_context *context;

static void fail(const char *what, const char *why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(1);
}

static void check(kina_status status) {
  if (status != KINA_OK)
    fail("error", library->error_message(context));
}

static void *allocate(size_t bytes) {
  void *memory = calloc(1, bytes + 1);
  if (!memory)
    fail("error", "out of memory");
  return memory;
}

static void *read_tensor(const char *folder, const char *kind, int position, size_t bytes) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s%d.bin", folder, kind, position);
  void *data = allocate(bytes);
  FILE *file = fopen(path, "rb");
  if (!file || fread(data, 1, bytes, file) != bytes)
    fail(path, "missing or too short");
  fclose(file);
  return data;
}

/* The relative L2 error of f32 elements. Any others must be equal. */
static double error_of(const kina_parameter *type, const void *got, const void *wanted) {
  if (type->element_type != KINA_F32)
    return memcmp(got, wanted, type->bytes) == 0 ? 0 : INFINITY;
  double difference = 0, norm = 0;
  for (size_t i = 0; i < type->bytes / sizeof(float); ++i) {
    double x = ((const float *)got)[i], y = ((const float *)wanted)[i];
    difference += (x - y) * (x - y);
    norm += y * y;
  }
  return sqrt(difference / (norm > 0 ? norm : 1));
}

static double now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return 1e3 * (double)time.tv_sec + 1e-6 * (double)time.tv_nsec;
}

/* So far. The rows for transfers and submissions have no place in the source. */
static double kernel_ms(void) {
  const kina_kernel_profile *rows = NULL;
  double total = 0;
  for (int32_t i = 0, count = library->profile(context, &rows); i < count; ++i)
    total += rows[i].location[0] ? 1e-6 * (double)rows[i].nanoseconds : 0;
  return total;
}

static int compare(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

int main(int argc, char **argv) {
  if (argc != 3 && argc != 4)
    fail("usage", "driver FOLDER LIBRARY [DEVICE]");
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", argv[1], argv[2]);
  void *handle = dlopen(path, RTLD_NOW);
  const kina_library *(*query)(void) = NULL;
  *(void **)&query = handle ? dlsym(handle, "kina_query_library") : NULL;
  if (!query)
    fail("error", dlerror());
  library = query();
  const kina_entry *entry = library->entries;

  kina_tensor *arguments = allocate(entry->argument_count * sizeof(kina_tensor));
  kina_tensor *results = allocate(entry->result_count * sizeof(kina_tensor));
  for (int i = 0; i < entry->argument_count; ++i)
    arguments[i].data = read_tensor(argv[1], "argument", i, entry->arguments[i].bytes);
  for (int i = 0; i < entry->result_count; ++i)
    results[i].data = allocate(entry->results[i].bytes);
  kina_options options = KINA_DEFAULT_OPTIONS;
  options.device = argc == 4 ? 1 + atoi(argv[3]) : 0;
  check(library->create(&options, &context));

  double start = now_ms(), worst = 0;
  do
    check(library->call(context, 0, arguments, results));
  while (now_ms() - start < WARM_UP_MS);
  for (int i = 0; i < entry->result_count; ++i) {
    void *wanted = read_tensor(argv[1], "result", i, entry->results[i].bytes);
    double error = error_of(&entry->results[i], results[i].data, wanted);
    if (!(error <= TOLERANCE))
      fail(argv[1], "a result is wrong");
    worst = fmax(worst, error);
    free(wanted);
  }

  static double samples[MOST_SAMPLES];
  double kernels_before = kernel_ms();
  int count = 0;
  for (start = now_ms();
       count < FEWEST_SAMPLES || (count < MOST_SAMPLES && now_ms() - start < SAMPLING_MS);) {
    double before = now_ms();
    check(library->call(context, 0, arguments, results));
    samples[count++] = now_ms() - before;
  }
  qsort(samples, count, sizeof(double), compare);
  printf("{\"call_ms\": %g, \"kernel_ms\": %g, \"error\": %g}\n", samples[count / 2],
         (kernel_ms() - kernels_before) / count, worst);
  library->destroy(context);
  return 0;
}
