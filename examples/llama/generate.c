/* Continues a prompt of token ids, and prints the new ones: generate MODEL.gguf COUNT ID...
   The variables TEMPERATURE and SEED ask for a random choice in place of the likeliest token. */
#define _POSIX_C_SOURCE 199309L

#include "llama.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double setting(const char *name) { return getenv(name) ? strtod(getenv(name), NULL) : 0; }

/* Ends the program unless the text is a number below `limit`. */
static int32_t number(const char *text, int64_t limit) {
  char *end;
  long value = strtol(text, &end, 10);
  if (*text && !*end && value >= 0 && value < limit)
    return (int32_t)value;
  fprintf(stderr, "'%s' is not a number from 0 to %lld\n", text, (long long)limit - 1);
  exit(2);
}

int main(int argc, char **argv) {
  if (argc < 4) {
    fprintf(stderr, "usage: %s MODEL.gguf COUNT ID...\n", argv[0]);
    return 2;
  }
  int64_t vocabulary = llama_library()->entries[0].results[1].sizes[0];
  int32_t count = number(argv[2], INT32_MAX), length = argc - 3;
  int32_t *tokens = malloc((size_t)length * sizeof *tokens);
  float *logits = malloc((size_t)vocabulary * sizeof *logits);
  if (!tokens || !logits)
    return 1;
  for (int32_t i = 0; i < length; ++i)
    tokens[i] = number(argv[3 + i], vocabulary);
  float temperature = (float)setting("TEMPERATURE");
  int64_t seed = (int64_t)setting("SEED");

  double began = now(), first = began;
  kina_options options = KINA_DEFAULT_OPTIONS;
  options.weights = argv[1];
  kina_context *context;
  kina_status status = llama_create(&options, &context);

  /* The first call reads the prompt, and each later one the token that the last has chosen. */
  for (int32_t made = 0, start = 0, next; made < count && status == KINA_OK; ++made) {
    status = llama_main(context, tokens, length, &start, &temperature, &seed, &next, logits, NULL,
                        NULL, NULL);
    if (status != KINA_OK)
      break;
    printf("%d%c", next, made + 1 < count ? ' ' : '\n');
    fflush(stdout);
    first = made == 0 ? now() : first;
    start += length;
    tokens[0] = next;
    length = 1;
  }

  if (status != KINA_OK)
    fprintf(stderr, "%s\n", llama_error_message(context));
  else if (count > 1)
    fprintf(stderr, "the first token after %.2f s, then %.1f a second\n", first - began,
            (count - 1) / (now() - first));
  llama_destroy(context);
  free(tokens);
  free(logits);
  return status != KINA_OK;
}
