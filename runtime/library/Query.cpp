#include "kina/generated.h"

__attribute__((visibility("default"))) const kina_library *kina_query_library() {
  return &kina_rt_program.library;
}
