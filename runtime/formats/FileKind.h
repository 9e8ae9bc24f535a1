// Tells what a file is from its first bytes, so that a wrong one is refused by name.
#pragma once

#include "formats/Scanner.h"

namespace kina::rt {

enum class FileKind : uint8_t {
  Unknown,
  Empty,
  Text,
  Utf16Text,
  Html,
  LfsPointer,
  Gzip,
  Zip,
  Npy,
  Npz,
  Safetensors,
  Gguf,
  Hdf5,
  Pickle,
  TorchSave,
  TorchExport,
  Onnx,
  JaxExport,
  Vhlo,
  Bytecode,
  SharedLibrary,
  StaticLibrary,
};

FileKind kindOfFile(Span file);

/// Says that a file is of `kind` rather than `wanted`, and what to do: `remedy`, unless the kind
/// calls for something else, as a failed download does. Returns false.
bool refuseKind(FileKind kind, const char *wanted, const char *remedy, Message &error);

} // namespace kina::rt
