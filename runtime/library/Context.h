// All the state of a running library.
#pragma once

#include "base/Message.h"
#include "kina/generated.h"

namespace kina::rt {

/// Memory that lasts for a while, from `allocateBlock` or from a file's mapping; a list.
struct Loan {
  char *memory;
  size_t bytes;
  bool isMapping;
  Loan *next;
};

struct Block {
  char *memory;
  size_t bytes;
};

struct Slot {
  Block block;
  /// Changes places with `block` when that holds an argument: a result of the call before.
  Block spare;
  /// The caller's memory for the result that ends up here. It stands in for `block` until something
  /// does not fit.
  Block offered;
  bool usesOffered;
  /// Whether the last call left a result in `block`.
  bool isLent;
};

struct Binding;
struct Store;

struct EntryState {
  /// Null if there is none yet, and not ready while `isBound` is false.
  Binding *binding;
  /// What generated code is passed: the bound constants, between them a call's other arguments, and
  /// then the prepared values.
  kina_tensor *arguments;
  /// For each constant and prepared value among those: whether it is on the device.
  bool *isBoundOnDevice;
  /// For each argument, the memory of the context's own state, or null.
  void **variables;
  /// For each of those: whether a failed call has left it half changed.
  bool *isLost;
  /// Room for `checkResults` to keep the arguments and results in the order of their addresses.
  int32_t *addressOrder;
  bool hasConstants;
  bool hasState;
  bool isBound;
  /// Cleared with each new binding, and set once the device's side of the runtime has taken it.
  bool isKnownToDevice;
};

/// What `call_placed` and `bind_placed` are given beyond `call` and `bind_constants`.
struct Places {
  const kina_placed_tensor *arguments;
  const kina_placed_tensor *results;
  void *stream;
};

/// The generated function that is running.
struct Run {
  int32_t entry;
  const kina_tensor *arguments;
  kina_tensor *results;
  /// Called when it has returned, if something has set this.
  void (*end)(kina_context *context);
};

/// A loop whose steps threads are sharing. Only the calling thread may ask whether to stop.
struct SharedLoop {
  uintptr_t callingThread;
  int64_t askedAt;
};

/// The state that one optional part of the runtime keeps in a context; see `library/State.h`.
struct Attachment {
  const void *key;
  void (*destroy)(kina_context *context, Attachment *self);
  Attachment *next;
};

} // namespace kina::rt

struct kina_context {
  /// Tells this library's contexts from another's.
  const kina_program *program;
  /// Other libraries read these two, and use the store if they agree on its layout.
  uint64_t storeLayout;
  kina::rt::Store *store;
  /// `threads` is never 0, and `weights` and `share_with` are not to be read.
  kina_options options;

  /// The size of the one allocation that holds the context and its tables.
  size_t bytes;

  char *arena;
  char *scratch;
  kina::rt::EntryState *entries;
  kina::rt::Slot *slots;
  kina_kernel_profile *kernels;
  kina::rt::Attachment *attachments;
  /// What the running call or binding has borrowed.
  kina::rt::Loan *loans;
  kina::rt::Run run;
  /// Null unless one is running, and the caller can interrupt it.
  kina::rt::SharedLoop *sharedLoop;
  /// Null unless `call_placed` or `bind_placed` is running.
  const kina::rt::Places *places;

  /// From a call's first write to its state until it succeeds, or the next one begins.
  bool isStateUnsettled;
  /// False if `create` failed, and then its failure stays.
  bool isUsable;
  int32_t status;
  kina::rt::Message error;
};

namespace kina::rt {

/// Records a failure, from any thread; the first of a call is kept. Returns `status`.
kina_status fail(kina_context *context, kina_status status, const char *message);
kina_status failToAllocate(kina_context *context, int64_t bytes);

/// Zeroed memory for records, aligned to 128 bytes, from the caller's allocator if there is one.
/// Null, with the failure recorded, if there is none to be had.
void *allocate(kina_context *context, size_t bytes);
void release(kina_context *context, void *memory, size_t bytes);

/// The same for tensors: it is not zeroed, and is on huge pages where that pays.
char *allocateBlock(kina_context *context, size_t bytes);
void releaseBlock(kina_context *context, char *memory, size_t bytes);

/// A block that lasts until `loans` is released.
char *lendBlock(kina_context *context, Loan *&loans, size_t bytes);
/// Takes over a mapping. Unmaps it and returns false if out of memory.
bool lendMapping(kina_context *context, Loan *&loans, const void *mapping, size_t bytes);
void releaseLoans(kina_context *context, Loan *&loans);

} // namespace kina::rt
