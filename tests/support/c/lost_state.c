/* For the counter of test_lost_state.py. */
#include "expect.h"
#include "model.h"

#include <string.h>

static kina_context *context;
static float sum[64];

static kina_status count(int32_t steps) { return model_main(context, &steps, sum); }

static void lose(void) {
  EXPECT(count(4) == KINA_CHECK_FAILED && model_library()->has_lost_state(context));
  EXPECT(count(1) == KINA_INVALID_ARGUMENT);
  EXPECT(strstr(model_error_message(context), "a failed call left half changed"));
  EXPECT(model_main_read_sum(context, sum) == KINA_INVALID_ARGUMENT);
}

int main(void) {
  EXPECT(model_create(NULL, &context) == KINA_OK && count(2) == KINA_OK);
  EXPECT(count(-1) == KINA_CHECK_FAILED && !model_library()->has_lost_state(context));
  EXPECT(count(1) == KINA_OK && sum[0] == 3);
  lose();
  EXPECT(model_main_reset(context) == KINA_OK && count(2) == KINA_OK && sum[0] == 2);
  lose();
  sum[0] = 7;
  EXPECT(model_main_write_sum(context, sum) == KINA_OK && count(1) == KINA_OK && sum[0] == 8);
  model_destroy(context);
  return 0;
}
