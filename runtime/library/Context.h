// All the state of a running library.
#pragma once

#include "base/Message.h"
#include "kina/generated.h"

namespace kina::rt {

class ThreadPool;

/// Mapped memory that a service has lent to generated code; a list.
struct Loan {
  void *mapping;
  size_t bytes;
  Loan *next;
};

struct EntryState {
  char *constants;
  /// What the initialiser has borrowed.
  Loan *loans;
  bool isBound;
};

struct Slot {
  char *memory;
  size_t bytes;
};

} // namespace kina::rt

struct kina_context {
  char *arena;
  char *scratch;
  kina::rt::EntryState *entries;
  kina::rt::Slot *slots;
  kina_kernel_profile *kernels;

  int threads;
  /// Started by the first kernel that wants it.
  kina::rt::ThreadPool *pool;
  void (*destroyPool)(kina::rt::ThreadPool *);

  /// What the last call has borrowed, and the list to which new loans go.
  kina::rt::Loan *callLoans;
  kina::rt::Loan **currentLoans;

  int32_t status;
  kina::rt::Message error;
};

namespace kina::rt {

/// Records a failure, from any thread; the first of a call is kept. Returns `status`.
kina_status fail(kina_context *context, kina_status status, const char *message);

/// Takes over a mapping. It lasts until the next call or, in an initialiser, the next binding.
/// Unmaps it and returns false if out of memory.
bool keepMapped(kina_context *context, const void *mapping, size_t bytes);

} // namespace kina::rt
