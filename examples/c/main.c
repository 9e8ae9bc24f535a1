/* Feeds a signal through an LSTM from JAX, one step at a time: lstm_loop WEIGHTS [STEPS]. */
#include "lstm.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { INPUTS = 64, HIDDEN = 256 };

int main(int argc, char **argv) {
  kina_options options = KINA_DEFAULT_OPTIONS;
  options.weights = argc > 1 ? argv[1] : "lstm.safetensors";
  long steps = argc > 2 ? atol(argv[2]) : 1000;

  kina_context *context;
  kina_status status = lstm_create(&options, &context);

  float x[INPUTS], h[HIDDEN] = {0}, c[HIDDEN] = {0};
  for (long step = 0; step < steps && status == KINA_OK; ++step) {
    for (int i = 0; i < INPUTS; ++i)
      x[i] = (float)sin(0.01 * (double)(step * i));
    /* h and c were donated, so the new state may overwrite the old. */
    status = lstm_main(context, x, h, c, h, c);
  }

  if (status == KINA_OK)
    printf("C: after %ld steps, h begins %.4f %.4f %.4f %.4f\n", steps, h[0], h[1], h[2], h[3]);
  else
    fprintf(stderr, "%s\n", lstm_error_message(context));
  lstm_destroy(context);
  return status != KINA_OK;
}
