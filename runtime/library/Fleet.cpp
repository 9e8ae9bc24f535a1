// A library for several processors holds a whole library for each, and this chooses between two of
// them. Either may itself be such a choice; driver/Link.cpp joins them.

#include "kina/generated.h"
#include "library/Processor.h"

extern "C" const kina_library *kina_rt_one_variant();
extern "C" const kina_library *kina_rt_other_variant();

namespace kina::rt {

static const char *featuresOf(const kina_library *library) {
  return reinterpret_cast<const kina_program *>(library)->features;
}

/// The more demanding, or the first of equals, if it can run. If neither can, the error should name
/// the less demanding.
static const kina_library *choose(const kina_library *one, const kina_library *other) {
  bool isOneMore = countFeatures(featuresOf(one)) >= countFeatures(featuresOf(other));
  const kina_library *more = isOneMore ? one : other, *less = isOneMore ? other : one;
  return findMissingFeature(featuresOf(more)) ? less : more;
}

} // namespace kina::rt

extern "C" __attribute__((visibility("default"))) const kina_library *kina_rt_choose_variant() {
  // Every typed call comes here, and a virtual machine is slow to tell of its processor.
  static const kina_library *chosen;
  const kina_library *known = __atomic_load_n(&chosen, __ATOMIC_RELAXED);
  if (!known) {
    known = kina::rt::choose(kina_rt_one_variant(), kina_rt_other_variant());
    __atomic_store_n(&chosen, known, __ATOMIC_RELAXED);
  }
  return known;
}
