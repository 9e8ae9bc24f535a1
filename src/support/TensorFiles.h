// Tensors in npy files, checkpoints and raw files. Every error names the file.
#pragma once

#include "support/Tensor.h"

#include "llvm/Support/Error.h"

namespace kina {

/// A copy is on huge pages, and so is faster to stream. A mapping takes memory only while it is
/// read; it is a wish, which a file's layout may not allow.
enum class Residence : uint8_t { Copied, Mapped };

bool isSignedInteger(kina_element_type element);

/// The element type that a tensor is read for. It stands for opaque bytes, as bf16's are, and a
/// file takes it where `StoredTensor::convertTo` allows.
struct WantedElement {
  kina_element_type type;
  bool isSignless = false;
};

llvm::Expected<Tensor> readNpy(const std::string &path, WantedElement wanted,
                               Residence residence = Residence::Copied);
/// Reads a tensor of a known type: npy if the file's name or contents say so, else raw bytes.
llvm::Expected<Tensor> readNpyOrRaw(const std::string &path, const TensorSpec &type,
                                    Residence residence = Residence::Copied,
                                    bool isSignless = false);

/// Each path is what `rt::Checkpoint::add` takes.
llvm::Expected<std::vector<std::string>> listCheckpoint(ArrayRef<std::string> paths);
llvm::Expected<std::vector<Tensor>> readCheckpoint(ArrayRef<std::string> paths,
                                                   ArrayRef<std::string> names,
                                                   ArrayRef<WantedElement> wanted,
                                                   Residence residence = Residence::Copied);
/// Fails if some of the `used` names are positions, and one of `all` is a position that is not
/// used.
llvm::Error checkPositions(ArrayRef<std::string> all, ArrayRef<std::string> used);
/// Fails unless the checkpoint is what a program expects, as kina/expectations.h spells that. Does
/// nothing if it supplies none of the program's `arguments`.
llvm::Error checkExpectations(ArrayRef<std::string> paths, const char *expectations,
                              ArrayRef<Parameter> arguments);

/// What `kina.load` does: reads npy, safetensors or GGUF, and checks each tensor's type. Without
/// `expectations`, the file may hold anything else too.
llvm::Expected<std::vector<Tensor>>
loadTensors(const std::string &path, ArrayRef<std::string> names, ArrayRef<TensorSpec> types,
            const std::optional<std::string> &expectations = {});
/// What `kina.save` does: replaces an npy or safetensors file, atomically.
llvm::Error saveTensors(const std::string &path, ArrayRef<std::string> names,
                        ArrayRef<Tensor> values);

/// While it lives, `saveTensors` changes no file, and `loadTensors` finds what that was given. It
/// is for a program that runs only to be timed or checked.
class SavesInMemory {
public:
  SavesInMemory();
  SavesInMemory(const SavesInMemory &) = delete;
  ~SavesInMemory();

  static bool isActive();
};

} // namespace kina
