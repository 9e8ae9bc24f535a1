#pragma once

#include "driver/Library.h"
#include "support/Tensor.h"

namespace kina {

/// One entry with its arguments, a context and memory for its results, ready to be called again
/// and again. Its state lasts from one call to the next.
class PreparedCall {
public:
  /// The arguments must conform to the entry's signature. 0 threads means all that are allowed;
  /// `device` and `tracer` are as in `kina_options`.
  static llvm::Expected<std::unique_ptr<PreparedCall>>
  create(std::shared_ptr<Library> library, size_t entry, std::vector<Tensor> arguments, int threads,
         int device = 0, kina_tracer tracer = {});
  PreparedCall() = default;
  PreparedCall(const PreparedCall &) = delete;
  ~PreparedCall();

  llvm::Error run() {
    return check(library->interface().call(context, entry, arguments.data(), results.data()));
  }
  /// The next run may overwrite them.
  llvm::Expected<std::vector<Tensor>> lastResults() const;
  /// Those of a first call, however often its state has been updated since.
  llvm::Expected<std::vector<Tensor>> firstResults();
  ArrayRef<kina_kernel_profile> profile() const;

private:
  const Signature &signature() const { return library->signatures()[entry]; }
  llvm::Error copyStreamedArguments();
  void release(int32_t argument);
  static void interceptFiles(kina_io &io);
  kina_status keepFailure(llvm::Error error);
  llvm::Error check(kina_status status) const {
    return status == KINA_OK ? llvm::Error::success() : describeFailure(status);
  }
  llvm::Error describeFailure(kina_status status) const;

  std::shared_ptr<Library> library;
  int32_t entry = 0;
  kina_context *context = nullptr;
  std::vector<Tensor> argumentValues;
  /// Holds copies of the mapped arguments that calls read.
  Tensor streamed;
  /// Empty tensors stand for those with dynamic sizes, which the context holds.
  std::vector<Tensor> resultValues;
  std::vector<TensorSpec> resultTypes;
  std::vector<kina_tensor> arguments;
  std::vector<kina_tensor> results;
  std::string fileFailure;
};

} // namespace kina
