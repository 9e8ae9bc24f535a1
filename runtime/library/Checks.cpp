#include "library/Checks.h"

#include <inttypes.h>

namespace kina::rt {

static void addName(Message &message, const kina_entry &entry, Role role, int32_t position) {
  const char *name = (role == Role::Result ? entry.results : entry.arguments)[position].name;
  char number[12];
  snprintf(number, sizeof(number), "%d", position);
  message.add("%s %s", role == Role::Result ? "result" : "argument", number);
  if (strcmp(name, number) != 0)
    message.add(" (%s)", name);
}

[[gnu::cold, gnu::noinline]] kina_status refuse(kina_context *context, const kina_entry &entry,
                                                Role role, int32_t position, const char *problem) {
  Message message;
  addName(message, entry, role, position);
  message.add(" of @%s %s", entry.name, problem);
  return fail(context, KINA_INVALID_ARGUMENT, message.text());
}

[[gnu::cold, gnu::noinline]] static kina_status refuseSize(kina_context *context,
                                                           const kina_entry &entry,
                                                           int32_t position, int32_t dim,
                                                           int64_t size) {
  Message problem;
  problem.add("has size %" PRId64 " in dimension %d", size, dim);
  if (int64_t wanted = entry.arguments[position].sizes[dim]; wanted != KINA_DYNAMIC)
    problem.add(", not %" PRId64, wanted);
  return refuse(context, entry, Role::Argument, position, problem.text());
}

[[gnu::cold, gnu::noinline]] static kina_status refuseOverlap(kina_context *context,
                                                              const kina_entry &entry,
                                                              int32_t result, Role role,
                                                              int32_t other) {
  Message problem;
  problem.add("overlaps ");
  addName(problem, entry, role, other);
  return refuse(context, entry, Role::Result, result, problem.text());
}

/// What is wrong with the address of a tensor that is not empty, or null.
static const char *findProblem(const kina_parameter &parameter, const void *data) {
  const ElementInfo &element = kElements[parameter.element_type];
  uintptr_t alignment = (element.bits + 7) / (element.kind == ElementKind::Complex ? 16 : 8);
  if (!data)
    return "has no data";
  return uintptr_t(data) & (alignment - 1) ? "is not aligned to its element" : nullptr;
}

kina_status checkSizes(kina_context *context, const kina_entry &entry, int32_t position,
                       const kina_tensor &argument) {
  const kina_parameter &parameter = entry.arguments[position];
  if (!argument.sizes)
    return isDynamic(parameter) ? refuse(context, entry, Role::Argument, position, "needs `sizes`")
                                : KINA_OK;
  for (int32_t dim = 0; dim < parameter.rank; ++dim) {
    int64_t size = argument.sizes[dim], wanted = parameter.sizes[dim];
    if (wanted == KINA_DYNAMIC ? size < 0 : size != wanted)
      return refuseSize(context, entry, position, dim, size);
  }
  if (bytesOf(parameter, argument) < 0)
    return refuse(context, entry, Role::Argument, position, "has too many elements");
  return KINA_OK;
}

kina_status checkArgument(kina_context *context, const kina_entry &entry, int32_t position,
                          const kina_tensor &argument) {
  if (kina_status status = checkSizes(context, entry, position, argument))
    return status;
  const kina_parameter &parameter = entry.arguments[position];
  if (const char *problem = findProblem(parameter, argument.data))
    if (bytesOf(parameter, argument) != 0)
      return refuse(context, entry, Role::Argument, position, problem);
  return KINA_OK;
}

/// The bytes of the caller's that a call may write.
static int64_t roomOf(const kina_parameter &parameter, const kina_tensor &result) {
  return isDynamic(parameter) ? result.capacity : parameter.bytes;
}

/// `right` may be empty, `left` not.
static bool overlap(const void *left, int64_t leftBytes, const void *right, int64_t rightBytes) {
  return uintptr_t(left) - uintptr_t(right) < uint64_t(rightBytes) ||
         (uintptr_t(right) - uintptr_t(left) < uint64_t(leftBytes) && rightBytes != 0);
}

kina_status checkResults(kina_context *context, const kina_entry &entry,
                         const kina_tensor *arguments, const kina_tensor *results) {
  for (int32_t i = 0; i < entry.result_count; ++i) {
    if (!results)
      return refuse(context, entry, Role::Result, i, "is missing");
    const kina_parameter &parameter = entry.results[i];
    const kina_tensor &result = results[i];
    if (isDynamic(parameter) && (!result.sizes || result.capacity < 0))
      return refuse(context, entry, Role::Result, i,
                    result.sizes ? "has a negative `capacity`" : "needs `sizes`");
    int64_t bytes = roomOf(parameter, result);
    if (bytes == 0)
      continue;
    if (const char *problem = findProblem(parameter, result.data))
      return refuse(context, entry, Role::Result, i, problem);

    // Kernels read and write in any order, so `f(x, x)` would be wrong only sometimes.
    for (int32_t j = 0; j < entry.argument_count; ++j) {
      const kina_parameter &other = entry.arguments[j];
      if (overlap(result.data, bytes, arguments[j].data, bytesOf(other, arguments[j])) &&
          !(other.donated_to == i && arguments[j].data == result.data) &&
          (!isConstant(other) || other.flags & KINA_PARAMETER_READ_BY_CALLS))
        return refuseOverlap(context, entry, i, Role::Argument, j);
    }
    for (int32_t j = 0; j < i; ++j)
      if (overlap(result.data, bytes, results[j].data, roomOf(entry.results[j], results[j])))
        return refuseOverlap(context, entry, i, Role::Result, j);
  }
  return KINA_OK;
}

} // namespace kina::rt
