#include "library/Weights.h"

#include "formats/Checkpoint.h"
#include "formats/TensorFile.h"
#include "library/Checks.h"
#include "library/State.h"

namespace kina::rt {
namespace {

bool isSupplied(const kina_parameter &parameter) {
  return isConstant(parameter) || isState(parameter);
}

bool isSignless(const kina_parameter &parameter) {
  return kElements[parameter.element_type].kind == ElementKind::Signed &&
         !(parameter.flags & KINA_PARAMETER_SIGNED);
}

bool namesArgument(const kina_library &library, const char *name) {
  for (int32_t entry = 0; entry < library.entry_count; ++entry)
    for (int32_t i = 0; i < library.entries[entry].argument_count; ++i)
      if (strcmp(library.entries[entry].arguments[i].name, name) == 0)
        return true;
  return false;
}

struct Weights {
  ~Weights() { releaseLoans(context, copies); }

  /// The name under which the checkpoint has an argument, or null. `number` has room for any
  /// position.
  const char *nameOf(const kina_entry &entry, int32_t position, char (&number)[12]) const {
    if (checkpoint.contains(entry.arguments[position].name))
      return entry.arguments[position].name;
    snprintf(number, sizeof(number), "%d", position);
    return checkpoint.contains(number) ? number : nullptr;
  }

  kina_status fail(kina_status status, const Message &cause) const {
    Message message;
    message.add("cannot load '%s': %s", path.text(), cause.text());
    return rt::fail(context, status, message.text());
  }

  const InputFile *find(const kina_entry &entry, int32_t position, StoredTensor &stored);
  bool isTaken(const char *name) const;
  kina_status checkPositions() const;

  kina_context *context = nullptr;
  Message path;
  Checkpoint checkpoint;
  /// Of tensors that the file has in another layout or type.
  Loan *copies = nullptr;
  /// Whether the running binding has read the checkpoint.
  bool isInUse = false;
};

/// Null, with the failure recorded, unless the tensor can stand for the argument.
const InputFile *Weights::find(const kina_entry &entry, int32_t position, StoredTensor &stored) {
  const kina_parameter &parameter = entry.arguments[position];
  auto element = kina_element_type(parameter.element_type);
  char number[12];
  const char *name = nameOf(entry, position, number);
  Message cause;
  isInUse = true;
  const InputFile *file = checkpoint.find(name, element, stored, cause);
  if (!file) {
    fail(KINA_IO_ERROR, cause);
    return nullptr;
  }
  auto *sizes = static_cast<int64_t *>(__builtin_alloca((parameter.rank + 1) * sizeof(int64_t)));
  for (int32_t dim = 0; dim < parameter.rank; ++dim)
    sizes[dim] = parameter.sizes[dim] == KINA_DYNAMIC && dim < stored.rank ? stored.sizes[dim]
                                                                           : parameter.sizes[dim];
  stored.convertTo(element, isSignless(parameter));
  if (checkType(stored.view(), {element, parameter.rank, sizes}, name, cause))
    return file;
  fail(KINA_INVALID_ARGUMENT, cause);
  return nullptr;
}

bool Weights::isTaken(const char *name) const {
  const kina_library &library = context->program->library;
  bool isNumber = isPosition(name);
  for (const kina_entry *entry = library.entries; entry != library.entries + library.entry_count;
       ++entry) {
    for (int32_t i = 0; i < entry->argument_count; ++i) {
      if (!isSupplied(entry->arguments[i]))
        continue;
      char number[12];
      const char *own = isNumber ? nameOf(*entry, i, number) : entry->arguments[i].name;
      if (own && strcmp(own, name) == 0)
        return true;
    }
  }
  return false;
}

kina_status Weights::checkPositions() const {
  const char *stray = nullptr;
  bool goesByPosition = false;
  for (size_t i = 0; i < checkpoint.size(); ++i) {
    if (const char *name = checkpoint.name(i); isPosition(name)) {
      bool isUsed = isTaken(name);
      goesByPosition |= isUsed;
      stray = isUsed ? stray : name;
    }
  }
  if (!stray || !goesByPosition)
    return KINA_OK;
  Message cause;
  refuseStrayPosition(stray, cause);
  return fail(KINA_INVALID_ARGUMENT, cause);
}

kina_status openWeights(kina_context *context, const char *path) {
  auto *weights = stateOf<Weights>(context);
  if (!weights)
    return KINA_OUT_OF_MEMORY;
  weights->context = context;
  weights->path.add("%s", path);
  Message cause;
  if (!weights->checkpoint.add(path, cause))
    return weights->fail(KINA_IO_ERROR, cause);
  if (kina_status status = weights->checkPositions())
    return status;

  const kina_library &library = context->program->library;
  // What each call passes may lie in the file too.
  auto isTaken = [&](const char *name) {
    return weights->isTaken(name) || (!isPosition(name) && namesArgument(library, name));
  };
  bool isUsed = false;
  for (size_t i = 0; !isUsed && i < weights->checkpoint.size(); ++i)
    isUsed = weights->isTaken(weights->checkpoint.name(i));
  if (!isUsed)
    cause.add("no tensor in it has the name or the position of a constant argument");
  if (!isUsed || !weights->checkpoint.check(Expectations(library.expectations), isTaken, cause))
    return weights->fail(KINA_INVALID_ARGUMENT, cause);

  for (int32_t i = 0; i < library.entry_count; ++i) {
    const kina_entry &entry = library.entries[i];
    bool hasSome = false, hasAll = true;
    for (int32_t position = 0; position < entry.argument_count; ++position) {
      if (char number[12]; isSupplied(entry.arguments[position])) {
        bool isThere = weights->nameOf(entry, position, number);
        hasSome |= isThere;
        hasAll &= isThere || isState(entry.arguments[position]);
      }
    }
    if (hasSome && hasAll)
      if (kina_status status = kina_rt_bind_constants(context, i, nullptr))
        return status;
  }
  return KINA_OK;
}

bool hasWeight(const kina_context *context, const kina_entry &entry, int32_t position) {
  const auto *weights = findState<Weights>(context);
  char number[12];
  return weights && weights->nameOf(entry, position, number);
}

kina_status describeWeight(kina_context *context, const kina_entry &entry, int32_t position,
                           int64_t *sizes) {
  auto *weights = findState<Weights>(context);
  if (!hasWeight(context, entry, position))
    return refuse(context, entry, Role::Argument, position,
                  weights ? "has no data, and is not in the weights file" : "has no data");
  if (StoredTensor stored; weights->find(entry, position, stored))
    memcpy(sizes, stored.sizes, stored.rank * sizeof(int64_t));
  return kina_status(context->status);
}

kina_status copyWeight(kina_context *context, const kina_entry &entry, int32_t position, char *to) {
  auto *weights = findState<Weights>(context);
  StoredTensor stored;
  const InputFile *file = weights->find(entry, position, stored);
  if (Message cause; file && !readTensor(*file, stored, to, cause))
    weights->fail(KINA_IO_ERROR, cause);
  return kina_status(context->status);
}

void *lendWeight(kina_context *context, const kina_entry &entry, int32_t position) {
  auto *weights = findState<Weights>(context);
  StoredTensor stored;
  if (!weights->find(entry, position, stored))
    return nullptr;
  if (stored.hasNativeLayout() && stored.isAligned())
    return const_cast<char *>(stored.data);
  char *copy = lendBlock(context, weights->copies, stored.view().bytes());
  return copy && copyWeight(context, entry, position, copy) == KINA_OK ? copy : nullptr;
}

void takeWeightBack(kina_context *context, const void *data, int64_t bytes) {
  auto *weights = findState<Weights>(context);
  for (Loan **link = &weights->copies; *link; link = &(*link)->next) {
    if (Loan *loan = *link; loan->memory == data) {
      *link = loan->next;
      loan->next = nullptr;
      return releaseLoans(context, loan);
    }
  }
  weights->checkpoint.evict({static_cast<const char *>(data), size_t(bytes)});
}

void finishReading(kina_context *context) {
  auto *weights = findState<Weights>(context);
  if (!weights || !weights->isInUse)
    return;
  weights->isInUse = false;
  releaseLoans(context, weights->copies);
  // Reading one tensor of a file maps some of its neighbours too.
  weights->checkpoint.evictAll();
  if (Message cause; !weights->checkpoint.checkUnchanged(cause))
    weights->fail(KINA_IO_ERROR, cause);
}

} // namespace
} // namespace kina::rt

using namespace kina::rt;

const kina_weights_reader kina_rt_weights_reader = {
    openWeights, hasWeight, describeWeight, copyWeight, lendWeight, takeWeightBack, finishReading};
