// A context's memory: the caller's allocator's, or else the system's.
#include "library/Memory.h"

#include "base/Pages.h"
#include "library/Context.h"

#include <stdlib.h>

namespace kina::rt {

constexpr size_t kAlignment = 128;

/// An allocator is never asked for nothing, and C's wants a multiple of the alignment.
static size_t padded(size_t bytes) { return roundUp(bytes == 0 ? 1 : bytes, kAlignment); }

void *allocateRecord(const kina_allocator &allocator, size_t bytes) {
  void *memory = allocator.allocate ? allocator.allocate(allocator.user, padded(bytes), kAlignment)
                                    : aligned_alloc(kAlignment, padded(bytes));
  return memory ? memset(memory, 0, bytes) : nullptr;
}

void releaseRecord(kina_allocator allocator, void *memory, size_t bytes) {
  if (!allocator.allocate)
    free(memory);
  else if (memory && allocator.release)
    allocator.release(allocator.user, memory, padded(bytes));
}

void *allocate(kina_context *context, size_t bytes) {
  void *memory = allocateRecord(context->options.allocator, bytes);
  if (!memory)
    failToAllocate(context, int64_t(bytes));
  return memory;
}

void release(kina_context *context, void *memory, size_t bytes) {
  releaseRecord(context->options.allocator, memory, bytes);
}

char *allocateBlock(kina_context *context, size_t bytes) {
  const kina_allocator &allocator = context->options.allocator;
  void *memory = allocator.allocate ? allocator.allocate(allocator.user, padded(bytes), kAlignment)
                                    : allocatePages(bytes);
  if (!memory)
    failToAllocate(context, int64_t(bytes));
  return static_cast<char *>(memory);
}

void releaseBlock(kina_context *context, char *memory, size_t bytes) {
  if (context->options.allocator.allocate)
    release(context, memory, bytes);
  else
    releasePages(memory, bytes);
}

void discardBlock(const kina_context *context, char *memory, size_t bytes) {
  if (!context->options.allocator.allocate)
    madvise(memory, mappedLength(bytes), MADV_DONTNEED);
}

static void takeBack(kina_context *context, const Loan &loan) {
  if (loan.isMapping)
    munmap(loan.memory, loan.bytes);
  else
    releaseBlock(context, loan.memory, loan.bytes);
}

static bool record(kina_context *context, Loan *&loans, const Loan &loan) {
  auto *copy = static_cast<Loan *>(allocate(context, sizeof(Loan)));
  if (!copy) {
    takeBack(context, loan);
    return false;
  }
  *copy = loan;
  loans = copy;
  return true;
}

char *lendBlock(kina_context *context, Loan *&loans, size_t bytes) {
  char *memory = allocateBlock(context, bytes);
  return memory && record(context, loans, {memory, bytes, false, loans}) ? memory : nullptr;
}

bool lendMapping(kina_context *context, Loan *&loans, const void *mapping, size_t bytes) {
  return record(context, loans,
                {static_cast<char *>(const_cast<void *>(mapping)), bytes, true, loans});
}

void releaseLoans(kina_context *context, Loan *&loans) {
  while (Loan *loan = loans) {
    loans = loan->next;
    takeBack(context, *loan);
    release(context, loan, sizeof(Loan));
  }
}

} // namespace kina::rt

using namespace kina::rt;

void *kina_rt_reserve(kina_context *context, int64_t slotIndex, int64_t bytes) {
  if (bytes < 0) {
    fail(context, KINA_OUT_OF_MEMORY, "a tensor's size is negative or too large");
    return nullptr;
  }
  Slot &slot = context->slots[slotIndex];
  slot.usesOffered &= size_t(bytes) <= slot.offered.bytes;
  if (slot.usesOffered)
    return slot.offered.memory;
  Block &block = slot.block;
  if (block.memory && size_t(bytes) <= block.bytes)
    return block.memory;
  releaseBlock(context, block.memory, block.bytes);
  // Growing by half at least keeps a loop of ever larger values from allocating on every step.
  size_t roomy = block.bytes + block.bytes / 2;
  size_t wanted = roomy > size_t(bytes) ? roomy : bytes;
  block.memory = allocateBlock(context, wanted);
  block.bytes = !block.memory                         ? 0
                : context->options.allocator.allocate ? wanted
                                                      : mappedLength(wanted);
  return block.memory;
}
