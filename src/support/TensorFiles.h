// Tensors in npy, safetensors and raw files. Every error names the file.
#pragma once

#include "support/Tensor.h"

#include "llvm/Support/Error.h"

namespace kina {

/// A copy is on huge pages, and so is faster to stream. A mapping takes memory only while it is
/// read; it is a wish, which a file's layout may not allow.
enum class Residence : uint8_t { Copied, Mapped };

/// `expected` names the element type where the file has only opaque bytes, as for bf16.
llvm::Expected<Tensor> readNpy(const std::string &path, kina_element_type expected,
                               Residence residence = Residence::Copied);
/// Reads a tensor of a known type: npy if the file's name or contents say so, else raw bytes.
llvm::Expected<Tensor> readNpyOrRaw(const std::string &path, const TensorSpec &type,
                                    Residence residence = Residence::Copied);

llvm::Expected<std::vector<std::string>> listSafetensors(const std::string &path);
llvm::Expected<std::vector<Tensor>> readSafetensors(const std::string &path,
                                                    ArrayRef<std::string> names,
                                                    Residence residence = Residence::Copied);

/// What `kina.load` does: reads npy or safetensors, and checks each tensor's type.
llvm::Expected<std::vector<Tensor>>
loadTensors(const std::string &path, ArrayRef<std::string> names, ArrayRef<TensorSpec> types);
/// What `kina.save` does: replaces an npy or safetensors file, atomically.
llvm::Error saveTensors(const std::string &path, ArrayRef<std::string> names,
                        ArrayRef<Tensor> values);

} // namespace kina
