// State that an optional part of the runtime keeps in a context. The context knows nothing of its
// type, so only the libraries that use the part link it.
#pragma once

#include "library/Context.h"

namespace kina::rt {

template <typename T>
struct AttachedState : Attachment {
  static void *operator new(size_t, void *memory) { return memory; }
  /// Only its address matters.
  static inline char identity;
  T value{};
};

/// The context's one `T`, or null if nothing has asked for it yet.
template <typename T>
T *findState(const kina_context *context) {
  for (Attachment *each = context->attachments; each; each = each->next)
    if (each->key == &AttachedState<T>::identity)
      return &static_cast<AttachedState<T> *>(each)->value;
  return nullptr;
}

/// The context's one `T`, which the first use makes as `T{}`. Its destructor runs when the context
/// is destroyed, latest first, while `release` still works. Null, with the failure recorded, if out
/// of memory. Not for use inside a kernel.
template <typename T>
T *stateOf(kina_context *context) {
  using State = AttachedState<T>;
  if (T *known = findState<T>(context))
    return known;
  void *memory = allocate(context, sizeof(State));
  if (!memory)
    return nullptr;
  auto *state = new (memory) State;
  state->key = &State::identity;
  state->destroy = [](kina_context *owner, Attachment *self) {
    static_cast<State *>(self)->~State();
    release(owner, self, sizeof(State));
  };
  state->next = context->attachments;
  context->attachments = state;
  return &state->value;
}

} // namespace kina::rt
