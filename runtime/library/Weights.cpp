#include "library/Weights.h"

#include "base/Pages.h"
#include "formats/TensorFile.h"
#include "library/Checks.h"
#include "library/State.h"

namespace kina::rt {
namespace {

/// A tensor of the file in other memory, which all entries share; a list. Its bytes follow it.
struct alignas(64) Copy {
  char *data() { return reinterpret_cast<char *>(this + 1); }

  const char *original;
  size_t bytes;
  Copy *next;
};

struct Weights {
  ~Weights() { releaseLoans(context, blocks); }

  /// The name under which the file has an argument, or null. `number` has room for any position.
  const char *nameOf(const kina_entry &entry, int32_t position, char (&number)[12]) const {
    if (index.contains(entry.arguments[position].name))
      return entry.arguments[position].name;
    snprintf(number, sizeof(number), "%d", position);
    return index.contains(number) ? number : nullptr;
  }

  kina_status fail(kina_status status, const Message &cause) const {
    Message message;
    message.add("cannot load '%s': %s", path.text(), cause.text());
    return rt::fail(context, status, message.text());
  }

  char *carve(size_t bytes);
  kina_status copy(const StoredTensor &stored, void *&data);

  kina_context *context = nullptr;
  Message path;
  InputFile file;
  Safetensors index;
  Copy *copies = nullptr;
  Loan *blocks = nullptr;
  /// The unused end of the newest block.
  Block room = {};
};

/// Tensors share blocks, since each block may waste most of a huge page. Pages that are never
/// touched cost nothing, unless they are the caller's.
char *Weights::carve(size_t bytes) {
  constexpr size_t kSharedBlock = size_t(64) << 20;
  bytes = roundUp(bytes, alignof(Copy));
  if (bytes > room.bytes) {
    size_t wanted = context->options.allocator.allocate ? 0 : file.contents().size;
    wanted = wanted < kSharedBlock ? wanted : kSharedBlock;
    wanted = wanted < bytes ? bytes : wanted;
    char *block = lendBlock(context, blocks, wanted);
    if (!block)
      return nullptr;
    room = {block, wanted};
  }
  room = {room.memory + bytes, room.bytes - bytes};
  return room.memory - bytes;
}

kina_status Weights::copy(const StoredTensor &stored, void *&data) {
  size_t bytes = stored.view().bytes();
  Copy *found = copies;
  while (found && (found->original != stored.data || found->bytes != bytes))
    found = found->next;
  if (!found) {
    found = reinterpret_cast<Copy *>(carve(sizeof(Copy) + bytes));
    if (!found)
      return KINA_OUT_OF_MEMORY;
    if (Message cause; !readTensor(file, stored, found->data(), cause))
      return fail(KINA_IO_ERROR, cause);
    *found = {stored.data, bytes, copies};
    copies = found;
  }
  data = found->data();
  return KINA_OK;
}

kina_status openWeights(kina_context *context, const char *path) {
  auto *weights = stateOf<Weights>(context);
  if (!weights)
    return KINA_OUT_OF_MEMORY;
  weights->context = context;
  weights->path.add("%s", path);
  Message cause;
  if (!weights->file.open(path, cause) || !weights->index.parse(weights->file.contents(), cause))
    return weights->fail(KINA_IO_ERROR, cause);

  const kina_library &library = context->program->library;
  bool isUsed = false;
  for (int32_t i = 0; i < library.entry_count; ++i) {
    const kina_entry &entry = library.entries[i];
    bool hasSome = false, hasAll = true;
    for (int32_t position = 0; position < entry.argument_count; ++position) {
      if (char number[12]; isConstant(entry.arguments[position])) {
        bool isThere = weights->nameOf(entry, position, number);
        hasSome |= isThere;
        hasAll &= isThere;
      }
    }
    isUsed |= hasSome;
    if (hasSome && hasAll)
      if (kina_status status = kina_rt_bind_constants(context, i, nullptr))
        return status;
  }
  if (isUsed)
    return KINA_OK;
  cause.add("no tensor in it has the name or the position of a constant argument");
  return weights->fail(KINA_INVALID_ARGUMENT, cause);
}

kina_status findWeight(kina_context *context, const kina_entry &entry, int32_t position,
                       kina_tensor &tensor) {
  auto *weights = findState<Weights>(context);
  char number[12];
  const char *name = weights ? weights->nameOf(entry, position, number) : nullptr;
  if (!name)
    return refuse(context, entry, Role::Argument, position,
                  weights ? "has no data, and is not in the weights file" : "has no data");
  StoredTensor stored;
  Message cause;
  if (!weights->index.find(name, stored, cause))
    return weights->fail(KINA_IO_ERROR, cause);

  const kina_parameter &parameter = entry.arguments[position];
  for (int32_t dim = 0; dim < parameter.rank; ++dim)
    tensor.sizes[dim] = parameter.sizes[dim] == KINA_DYNAMIC && dim < stored.rank
                            ? stored.sizes[dim]
                            : parameter.sizes[dim];
  TensorView wanted{kina_element_type(parameter.element_type), parameter.rank, tensor.sizes};
  if (!checkType(stored.view(), wanted, name, cause))
    return weights->fail(KINA_INVALID_ARGUMENT, cause);
  // What only calls read is streamed again and again, which is faster from aligned, huge pages.
  bool onlyCallsRead = parameter.flags & KINA_PARAMETER_READ_BY_CALLS &&
                       !(parameter.flags & KINA_PARAMETER_READ_BY_BINDING);
  if (onlyCallsRead || !stored.hasNativeLayout() || !stored.isAligned())
    return weights->copy(stored, tensor.data);
  tensor.data = const_cast<char *>(stored.data);
  return KINA_OK;
}

bool holdsWeight(const kina_context *context, const void *data) {
  const auto *weights = findState<Weights>(context);
  if (!weights)
    return false;
  for (Copy *each = weights->copies; each; each = each->next)
    if (each->data() == data)
      return true;
  return weights->file.holds(data);
}

void evictWeight(const kina_context *context, const void *data, size_t bytes) {
  if (const auto *weights = findState<Weights>(context); weights && weights->file.holds(data))
    weights->file.evict({static_cast<const char *>(data), bytes});
}

void evictWeights(const kina_context *context) {
  if (const auto *weights = findState<Weights>(context))
    weights->file.evict(weights->file.contents());
}

} // namespace
} // namespace kina::rt

const kina_weights_reader kina_rt_weights_reader = {kina::rt::openWeights, kina::rt::findWeight,
                                                    kina::rt::holdsWeight, kina::rt::evictWeight,
                                                    kina::rt::evictWeights};
