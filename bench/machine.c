/* Prints the most that the machine gives just now on N threads: the GFLOP/s of bare f32
   multiply-adds, or the GB/s of reading a buffer of some size over and over. Like `kina bench`, it
   warms up and then takes a median over short samples. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

typedef float Vector __attribute__((ext_vector_type(LANES)));

enum {
  /* Enough independent chains to hide the latency, and few enough to stay in registers. */
  CHAINS = 12,
  STEPS = 1000000,
  MOST_STREAMS = 8,
  HUGE_PAGE = 2 << 20,
  /* A small buffer is read several times in a sample, so that reading the clock does not count. */
  FEWEST_BYTES_IN_SAMPLE = 16 << 20,
  FEWEST_SAMPLES = 3,
  MOST_SAMPLES = 4096,
  MOST_THREADS = 256
};
static const double WARM_UP_SECONDS = 0.05, FMA_SECONDS = 0.15, READING_SECONDS = 0.04;

/* One thread's part of a measurement. */
typedef struct Job {
  double (*sample)(const struct Job *);
  double warmUpSeconds, seconds;
  const Vector *buffer;
  size_t vectors;
  int streams;
  double median;
} Job;

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void keep(Vector value) {
  volatile Vector used = value;
  (void)used;
}

static double sampleGflops(const Job *job) {
  (void)job;
  volatile float opaque = 0.5F;
  Vector scale = opaque, shift = opaque, chains[CHAINS];
  for (int i = 0; i < CHAINS; ++i)
    chains[i] = opaque;
  double start = now();
  for (int step = 0; step < STEPS; ++step)
    for (int i = 0; i < CHAINS; ++i)
      chains[i] = chains[i] * scale + shift;
  for (int i = 0; i < CHAINS; ++i)
    keep(chains[i]);
  return 2e-9 * STEPS * CHAINS * LANES / (now() - start);
}

/* Reads `streams` equal parts of the buffer side by side. Inlined, so that the count is known. */
static inline __attribute__((always_inline)) void readOnce(const Job *job, size_t streams) {
  size_t part = job->vectors / streams, width = MOST_STREAMS / streams;
  Vector sums[MOST_STREAMS] = {0};
  for (size_t at = 0; at < part; at += width)
    for (size_t i = 0; i < MOST_STREAMS; ++i)
      sums[i] += job->buffer[i / width * part + at + i % width];
  for (size_t i = 0; i < MOST_STREAMS; ++i)
    keep(sums[i]);
}

static double sampleBandwidth(const Job *job) {
  size_t bytes = 0;
  double start = now();
  for (; bytes < FEWEST_BYTES_IN_SAMPLE; bytes += job->vectors * sizeof(Vector)) {
    if (job->streams == 1)
      readOnce(job, 1);
    else if (job->streams == 2)
      readOnce(job, 2);
    else if (job->streams == 4)
      readOnce(job, 4);
    else
      readOnce(job, MOST_STREAMS);
  }
  return 1e-9 * (double)bytes / (now() - start);
}

static int compare(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) -
         (*(const double *)left < *(const double *)right);
}

static void *work(void *argument) {
  Job *job = argument;
  for (double start = now(); now() - start < job->warmUpSeconds;)
    job->sample(job);
  double samples[MOST_SAMPLES], start = now();
  int count = 0;
  while (count < FEWEST_SAMPLES || (count < MOST_SAMPLES && now() - start < job->seconds))
    samples[count++] = job->sample(job);
  qsort(samples, count, sizeof(double), compare);
  job->median = samples[count / 2];
  return NULL;
}

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

/* Returns the sum of the threads' rates. Each thread has its own part of the buffer. */
static double onThreads(long count, Job job) {
  pthread_t threads[MOST_THREADS];
  Job jobs[MOST_THREADS];
  for (long i = 0; i < count; ++i) {
    jobs[i] = job;
    if (job.buffer)
      jobs[i].buffer += i * job.vectors;
    if (pthread_create(&threads[i], NULL, work, &jobs[i]) != 0)
      fail("cannot start a thread");
  }
  double total = 0;
  for (long i = 0; i < count; ++i) {
    pthread_join(threads[i], NULL);
    total += jobs[i].median;
  }
  return total;
}

/* Prefetchers differ in how many streams they like, so this takes the best of several counts. */
static double bandwidth(long threads, size_t bytes) {
  /* An odd number of groups keeps the streams out of each other's cache sets. */
  size_t group = (size_t)MOST_STREAMS * MOST_STREAMS;
  size_t vectors = (bytes / threads / sizeof(Vector) / group | 1) * group;
  size_t size = (threads * vectors * sizeof(Vector) / HUGE_PAGE + 1) * HUGE_PAGE;
  Vector *buffer = aligned_alloc(HUGE_PAGE, size);
  if (!buffer)
    fail("out of memory");
  madvise(buffer, size, MADV_HUGEPAGE);
  memset(buffer, 1, size);
  double best = 0;
  for (int streams = 1; streams <= MOST_STREAMS; streams *= 2) {
    Job job = {.sample = sampleBandwidth,
               .warmUpSeconds = streams == 1 ? WARM_UP_SECONDS : 0,
               .seconds = READING_SECONDS,
               .buffer = buffer,
               .vectors = vectors,
               .streams = streams};
    double rate = onThreads(threads, job);
    best = rate > best ? rate : best;
  }
  free(buffer);
  return best;
}

int main(int argc, char **argv) {
  long threads = argc == 2 || argc == 3 ? strtol(argv[1], NULL, 10) : 0;
  if (threads < 1 || threads > MOST_THREADS)
    fail("usage: machine THREADS [BYTES]");
  Job fma = {.sample = sampleGflops, .warmUpSeconds = WARM_UP_SECONDS, .seconds = FMA_SECONDS};
  printf("%f\n",
         argc == 2 ? onThreads(threads, fma) : bandwidth(threads, strtoull(argv[2], NULL, 10)));
  return 0;
}
