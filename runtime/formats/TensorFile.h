// What the `load` and `save` of a program mean, on every target.
#pragma once

#include "formats/Expectations.h"
#include "formats/InputFile.h"
#include "formats/Safetensors.h"

namespace kina::rt {

/// A file named `.npy` holds one tensor, whose name is ignored; any other but `.gguf` is read as
/// safetensors.
class TensorFile {
public:
  bool open(const char *path, Message &error);
  /// Fails unless the tensor has the type of `wanted`, or widens to it. Its data is ignored.
  bool find(const char *name, const TensorView &wanted, StoredTensor &tensor, Message &error) const;
  /// Fails for a file that is not what a program expects, which takes the tensors `names`.
  bool check(const Expectations &expected, const char *const *names, size_t count,
             Message &error) const;
  InputFile &input() { return file; }

private:
  InputFile file;
  Safetensors index;
  Gguf gguf;
  bool isNpy = false, isGguf = false;
};

/// Copies a tensor of `file` to memory in the layout of the library interface.
bool readTensor(const InputFile &file, const StoredTensor &tensor, char *destination,
                Message &error);

/// Replaces the file atomically, in the format that `TensorFile` expects of its name.
bool saveTensors(const char *path, const char *const *names, const TensorView *tensors,
                 size_t count, Message &error);

} // namespace kina::rt
