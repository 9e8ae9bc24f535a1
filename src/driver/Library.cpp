#include "driver/Library.h"

#include "support/Diagnostics.h"

#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/Regex.h"
#include "llvm/TargetParser/Host.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

namespace kina {

using llvm::createStringError;

llvm::Error checkRunsHere(const llvm::Triple &triple) {
  llvm::Triple host(llvm::sys::getProcessTriple());
  if (triple.getArch() == host.getArch())
    return llvm::Error::success();
  return createStringError("code for " + triple.getArchName() + " cannot run on this " +
                           host.getArchName() + " machine");
}

static std::vector<Parameter> describe(const kina_parameter *parameters, int32_t count) {
  std::vector<Parameter> result;
  for (const kina_parameter &parameter : ArrayRef(parameters, count)) {
    TensorSpec type{kina_element_type(parameter.element_type),
                    {parameter.sizes, parameter.sizes + parameter.rank}};
    result.push_back({parameter.name, type, (parameter.flags & KINA_PARAMETER_CONSTANT) != 0, {}});
    if (parameter.donated_to >= 0)
      result.back().donatedTo = parameter.donated_to;
  }
  return result;
}

llvm::Expected<std::shared_ptr<Library>> Library::open(const std::string &path) {
  // The loader maps a file that is cut short without complaint, and then crashes.
  auto object = llvm::object::ObjectFile::createObjectFile(path);
  if (!object)
    return createStringError("the library is damaged: " + toString(object.takeError()));
  if (llvm::Error error = checkRunsHere(object->getBinary()->makeTriple()))
    return error;
  auto library = std::make_shared<Library>();
  // Without a slash, dlopen would search the system's folders.
  std::string explicitPath = StringRef(path).contains('/') ? path : "./" + path;
  library->handle = dlopen(explicitPath.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library->handle)
    return createStringError(Twine("cannot load the library: ") + dlerror());
  auto query =
      reinterpret_cast<decltype(&kina_query_library)>(dlsym(library->handle, "kina_query_library"));
  if (!query)
    return createStringError("Kina did not compile this library");
  const kina_library &table = *(library->table = query());
  if (table.format_version > KINA_FORMAT_VERSION)
    return createStringError("the library has format version " + Twine(table.format_version) +
                             ", which needs a newer Kina");
  for (const kina_entry &entry : ArrayRef(table.entries, table.entry_count))
    library->entries.push_back({entry.name, describe(entry.arguments, entry.argument_count),
                                describe(entry.results, entry.result_count)});
  return library;
}

llvm::Expected<std::shared_ptr<Library>> Library::fromBytes(StringRef bytes) {
  int descriptor = memfd_create("kina-library", MFD_CLOEXEC);
  if (descriptor < 0)
    return createStringError("cannot load the library: " + llvm::errnoAsErrorCode().message());
  llvm::raw_fd_ostream file(descriptor, /*shouldClose=*/false, /*unbuffered=*/true);
  file << bytes;
  std::error_code error = file.error();
  file.clear_error();
  llvm::Expected<std::shared_ptr<Library>> library =
      error ? createStringError("cannot load the library: " + error.message())
            : open("/proc/self/fd/" + std::to_string(descriptor));
  if (library)
    (*library)->descriptor = descriptor;
  else
    close(descriptor);
  return library;
}

Library::~Library() {
  if (handle)
    dlclose(handle);
  if (descriptor >= 0)
    close(descriptor);
}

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
