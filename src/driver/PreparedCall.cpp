#include "driver/PreparedCall.h"

#include "support/Diagnostics.h"

#include "llvm/Support/Regex.h"

namespace kina {

using llvm::createStringError;

static bool isStatic(const TensorSpec &type) {
  return !llvm::is_contained(type.sizes, KINA_DYNAMIC);
}

/// Whether calls read an argument as it is, which is faster from huge pages than from a file's.
static bool isStreamed(uint32_t flags) {
  return !(flags & KINA_PARAMETER_CONSTANT) ||
         ((flags & KINA_PARAMETER_READ_BY_CALLS) && !(flags & KINA_PARAMETER_READ_BY_BINDING));
}

/// They share one block, since each block may waste most of a huge page.
llvm::Error PreparedCall::copyStreamedArguments() {
  SmallVector<std::pair<size_t, int64_t>> offsets;
  int64_t bytes = 0;
  for (auto [position, value] : llvm::enumerate(argumentValues)) {
    if (value.isMapped() &&
        isStreamed(library->interface().entries[entry].arguments[position].flags)) {
      offsets.emplace_back(position, bytes);
      bytes += int64_t(llvm::alignTo<64>(value.byteSize()));
    }
  }
  std::optional<Tensor> block = Tensor::allocate({KINA_I8, {bytes}});
  if (!block)
    return createStringError("not enough memory for the constant arguments");
  streamed = *block;
  for (auto [position, offset] : offsets) {
    const Tensor &value = argumentValues[position];
    arguments[position].data = memcpy(streamed.data() + offset, value.data(), value.byteSize());
    value.evict();
  }
  return llvm::Error::success();
}

llvm::Expected<std::unique_ptr<PreparedCall>> PreparedCall::create(std::shared_ptr<Library> library,
                                                                   size_t entry,
                                                                   std::vector<Tensor> arguments,
                                                                   int threads, int device) {
  auto call = std::make_unique<PreparedCall>();
  call->library = std::move(library);
  call->entry = int32_t(entry);
  call->argumentValues = std::move(arguments);
  for (Tensor &argument : call->argumentValues)
    call->arguments.push_back({argument.data(), const_cast<int64_t *>(argument.sizes().data())});
  if (llvm::Error error = call->copyStreamedArguments())
    return error;

  for (const Parameter &result : call->library->signatures()[entry].results) {
    std::optional<Tensor> memory = isStatic(result.type) ? Tensor::allocate(result.type) : Tensor();
    if (!memory)
      return createStringError("not enough memory for a result of type " + spelling(result.type));
    call->resultValues.push_back(*memory);
    call->resultTypes.push_back(result.type);
  }
  for (auto [value, type] : llvm::zip_equal(call->resultValues, call->resultTypes))
    call->results.push_back({value.data(), type.sizes.data()});

  const kina_library &interface = call->library->interface();
  kina_options options = KINA_DEFAULT_OPTIONS;
  options.threads = threads;
  options.device = device;
  options.io.user = call.get();
  options.io.constant_read = [](void *self, int32_t, int32_t argument) {
    static_cast<PreparedCall *>(self)->argumentValues[argument].evict();
  };
  if (llvm::Error error = call->check(interface.create(&options, &call->context)))
    return error;
  // The library counts its own memory, but not the arguments and results. Trying to map as much
  // here touches no page.
  if (!Tensor::allocate({KINA_I8, {int64_t(interface.arena_bytes)}}))
    return createStringError("not enough memory for the arguments, the results and " +
                             Twine(interface.arena_bytes) + " bytes of intermediate values");
  if (llvm::Error error =
          call->check(interface.bind_constants(call->context, call->entry, call->arguments.data())))
    return error;
  // Reading one tensor of a file maps some of its neighbours too.
  for (const Tensor &argument : call->argumentValues)
    argument.evict();
  return call;
}

PreparedCall::~PreparedCall() {
  if (context)
    library->interface().destroy(context);
}

std::vector<Tensor> PreparedCall::lastResults() const {
  std::vector<Tensor> values = resultValues;
  for (auto [i, result] : llvm::enumerate(library->signatures()[entry].results))
    if (!isStatic(result.type))
      values[i] = Tensor::copyOf(resultTypes[i], results[i].data);
  return values;
}

ArrayRef<kina_kernel_profile> PreparedCall::profile() const {
  const kina_kernel_profile *kernels = nullptr;
  int32_t count = library->interface().profile(context, &kernels);
  return {kernels, size_t(count)};
}

llvm::Error PreparedCall::describeFailure(kina_status status) const {
  StringRef message = library->interface().error_message(context);
  if (message.empty())
    return createStringError("the call failed with status " + Twine(int(status)));
  SmallVector<StringRef> parts;
  if (!llvm::Regex("^([^:]+:[0-9]+:[0-9]+): (.*)$").match(message, &parts))
    return createStringError(message);
  return llvm::make_error<Diagnosed>((parts[1] + ": error: " + parts[2] + "\n").str());
}

} // namespace kina
