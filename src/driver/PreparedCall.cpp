#include "driver/PreparedCall.h"

#include "support/Diagnostics.h"
#include "support/TensorFiles.h"

#include "llvm/Support/Regex.h"

namespace kina {

using llvm::createStringError;

static bool isStatic(const TensorSpec &type) {
  return !llvm::is_contained(type.sizes, KINA_DYNAMIC);
}

static bool isBound(const Parameter &argument) { return argument.isConstant || argument.isState; }

/// Calls read these as they are, which is faster from huge pages than from a file's. They share one
/// block, since each block may waste most of a huge page.
llvm::Error PreparedCall::copyStreamedArguments() {
  SmallVector<std::pair<size_t, int64_t>> offsets;
  int64_t bytes = 0;
  for (auto [position, value] : llvm::enumerate(argumentValues)) {
    if (value.isMapped() && !isBound(signature().arguments[position])) {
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

/// Gives the names and the types of a hook's tensors.
static std::pair<std::vector<std::string>, std::vector<TensorSpec>>
describe(ArrayRef<kina_named_tensor> tensors) {
  std::vector<std::string> names;
  std::vector<TensorSpec> types;
  for (const kina_named_tensor &tensor : tensors) {
    names.emplace_back(tensor.name);
    types.push_back(
        {kina_element_type(tensor.element_type), {tensor.sizes, tensor.sizes + tensor.rank}});
  }
  return {names, types};
}

/// Sends the library's loads and saves the way that the interpreter's go.
void PreparedCall::interceptFiles(kina_io &io) {
  io.save = [](void *self, const char *path, const kina_named_tensor *tensors, int32_t count) {
    auto [names, types] = describe({tensors, size_t(count)});
    std::vector<Tensor> values;
    for (auto [i, type] : llvm::enumerate(types))
      values.emplace_back(
          type, std::shared_ptr<char>(static_cast<char *>(tensors[i].data), [](char *) {}));
    return static_cast<PreparedCall *>(self)->keepFailure(saveTensors(path, names, values));
  };
  io.load = [](void *self, const char *path, const kina_named_tensor *tensors, int32_t count) {
    auto [names, types] = describe({tensors, size_t(count)});
    std::vector<Tensor> values;
    llvm::Error error = loadTensors(path, names, types).moveInto(values);
    for (auto [i, value] : llvm::enumerate(values))
      std::copy_n(value.data(), value.byteSize(), static_cast<char *>(tensors[i].data));
    return static_cast<PreparedCall *>(self)->keepFailure(std::move(error));
  };
}

kina_status PreparedCall::keepFailure(llvm::Error error) {
  if (!error)
    return KINA_OK;
  fileFailure = toString(std::move(error));
  return KINA_IO_ERROR;
}

void PreparedCall::release(int32_t argument) {
  argumentValues[argument].evict();
  if (KINA_OWNS_WEIGHTS(&library->interface()))
    argumentValues[argument] = Tensor();
}

llvm::Expected<std::unique_ptr<PreparedCall>>
PreparedCall::create(std::shared_ptr<Library> library, size_t entry, std::vector<Tensor> arguments,
                     int threads, int device, kina_tracer tracer) {
  auto call = std::make_unique<PreparedCall>();
  call->library = std::move(library);
  call->entry = int32_t(entry);
  call->argumentValues = std::move(arguments);
  for (Tensor &argument : call->argumentValues)
    call->arguments.push_back({argument.data(), const_cast<int64_t *>(argument.sizes().data())});
  if (llvm::Error error = call->copyStreamedArguments())
    return error;

  for (const Parameter &result : call->signature().results) {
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
  options.tracer = tracer;
  options.io.user = call.get();
  options.io.constant_read = [](void *self, int32_t, int32_t argument) {
    static_cast<PreparedCall *>(self)->release(argument);
  };
  if (SavesInMemory::isActive() && !(interface.flags & KINA_LIBRARY_SAVES_NOTHING))
    interceptFiles(options.io);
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
  for (auto [argument, parameter] : llvm::zip_equal(call->arguments, call->signature().arguments)) {
    if (isBound(parameter))
      argument = {};
    if (parameter.isState)
      call->results[*parameter.donatedTo].data = nullptr;
  }
  return call;
}

PreparedCall::~PreparedCall() {
  if (context)
    library->interface().destroy(context);
}

llvm::Expected<std::vector<Tensor>> PreparedCall::lastResults() const {
  std::vector<Tensor> values = resultValues;
  for (auto [i, argument] : llvm::enumerate(signature().arguments))
    if (argument.isState)
      if (llvm::Error error = check(library->interface().read_state(
              context, entry, int32_t(i), values[*argument.donatedTo].data())))
        return error;
  for (auto [i, result] : llvm::enumerate(signature().results))
    if (!isStatic(result.type))
      values[i] = Tensor::copyOf(resultTypes[i], results[i].data);
  return values;
}

llvm::Expected<std::vector<Tensor>> PreparedCall::firstResults() {
  if (llvm::any_of(signature().arguments, std::mem_fn(&Parameter::isState))) {
    if (llvm::Error error = check(library->interface().reset_state(context, entry)))
      return error;
    if (llvm::Error error = run())
      return error;
  }
  return lastResults();
}

ArrayRef<kina_kernel_profile> PreparedCall::profile() const {
  const kina_kernel_profile *kernels = nullptr;
  int32_t count = library->interface().profile(context, &kernels);
  return {kernels, size_t(count)};
}

llvm::Error PreparedCall::describeFailure(kina_status status) const {
  std::string message = library->interface().error_message(context);
  // The library knows the place, and the hook the cause.
  if (!fileFailure.empty())
    message = (StringRef(message).split(": cannot ").first + ": " + fileFailure).str();
  if (message.empty())
    return createStringError("the call failed with status " + Twine(int(status)));
  SmallVector<StringRef> parts;
  if (!llvm::Regex("^([^:]+:[0-9]+:[0-9]+): (.*)$").match(message, &parts))
    return createStringError(message);
  return llvm::make_error<Diagnosed>((parts[1] + ": error: " + parts[2] + "\n").str());
}

} // namespace kina
