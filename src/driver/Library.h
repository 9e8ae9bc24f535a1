// Loads a compiled library and calls it.
#pragma once

#include "kina/abi.h"
#include "support/Tensor.h"

#include "llvm/Support/Error.h"
#include "llvm/TargetParser/Triple.h"

namespace kina {

/// Fails for another architecture. A library itself checks for the instructions that it needs.
llvm::Error checkRunsHere(const llvm::Triple &triple);

class Library {
public:
  static llvm::Expected<std::shared_ptr<Library>> open(const std::string &path);
  static llvm::Expected<std::shared_ptr<Library>> fromBytes(StringRef bytes);
  Library() = default;
  Library(const Library &) = delete;
  ~Library();

  const kina_library &interface() const { return *table; }
  ArrayRef<Signature> signatures() const { return entries; }

private:
  void *handle = nullptr;
  /// Of the memory file that holds the library. While it is open, no other library gets its path.
  int descriptor = -1;
  const kina_library *table = nullptr;
  std::vector<Signature> entries;
};

/// One entry with its arguments, a context and memory for its results, ready to be called again
/// and again.
class PreparedCall {
public:
  /// The arguments must conform to the entry's signature. 0 threads means all that are allowed;
  /// `device` is as in `kina_options`.
  static llvm::Expected<std::unique_ptr<PreparedCall>> create(std::shared_ptr<Library> library,
                                                              size_t entry,
                                                              std::vector<Tensor> arguments,
                                                              int threads, int device = 0);
  PreparedCall() = default;
  PreparedCall(const PreparedCall &) = delete;
  ~PreparedCall();

  llvm::Error run() {
    return check(library->interface().call(context, entry, arguments.data(), results.data()));
  }
  /// The next run may overwrite them.
  std::vector<Tensor> lastResults() const;
  ArrayRef<kina_kernel_profile> profile() const;

private:
  llvm::Error copyStreamedArguments();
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
};

} // namespace kina
