/* Prints the GFLOP/s of bare f32 multiply-adds on N threads: the most that the machine gives just
   now. Like `kina bench`, it warms up and then takes a median over short samples. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

/* Enough independent chains to hide the latency, and few enough to stay in registers. */
enum { CHAINS = 12, STEPS = 1000000, MOST_SAMPLES = 4096, MOST_THREADS = 256 };
static const double WARM_UP_SECONDS = 0.1, SAMPLING_SECONDS = 0.4;

typedef float Vector __attribute__((ext_vector_type(LANES)));

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double sampleGflops(void) {
  volatile float opaque = 0.5F;
  Vector scale = opaque, shift = opaque, chains[CHAINS];
  for (int i = 0; i < CHAINS; ++i)
    chains[i] = opaque;
  double start = now();
  for (int step = 0; step < STEPS; ++step)
    for (int i = 0; i < CHAINS; ++i)
      chains[i] = chains[i] * scale + shift;
  for (int i = 0; i < CHAINS; ++i) {
    volatile Vector used = chains[i];
    (void)used;
  }
  return 2e-9 * STEPS * CHAINS * LANES / (now() - start);
}

static int compare(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) -
         (*(const double *)left < *(const double *)right);
}

static void *measure(void *median) {
  for (double start = now(); now() - start < WARM_UP_SECONDS;)
    sampleGflops();
  double samples[MOST_SAMPLES], start = now();
  int count = 0;
  do
    samples[count++] = sampleGflops();
  while (count < MOST_SAMPLES && now() - start < SAMPLING_SECONDS);
  qsort(samples, count, sizeof(double), compare);
  *(double *)median = samples[count / 2];
  return NULL;
}

int main(int argc, char **argv) {
  long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
  if (count < 1 || count > MOST_THREADS) {
    fprintf(stderr, "usage: fma THREADS\n");
    return 2;
  }
  pthread_t threads[MOST_THREADS];
  double medians[MOST_THREADS], total = 0;
  for (int i = 0; i < count; ++i)
    if (pthread_create(&threads[i], NULL, measure, &medians[i]) != 0)
      return 1;
  for (int i = 0; i < count; ++i) {
    pthread_join(threads[i], NULL);
    total += medians[i];
  }
  printf("%f\n", total);
  return 0;
}
