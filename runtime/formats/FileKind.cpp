#include "formats/FileKind.h"

#include <strings.h>

namespace kina::rt {
namespace {

/// The start of a file. Recognising even a huge one touches only a page.
class Head {
public:
  explicit Head(Span file) : data(file.data), size(file.size < kBytes ? file.size : kBytes) {}

  /// -1 past the end.
  int operator[](size_t offset) const { return offset < size ? uint8_t(data[offset]) : -1; }

  template <size_t N>
  bool has(const char (&bytes)[N], size_t offset = 0) const {
    return offset + N - 1 <= size && memcmp(data + offset, bytes, N - 1) == 0;
  }
  bool contains(const char *text) const { return memmem(data, size, text, strlen(text)); }

  /// Whether the first thing after white space is `text`, in either case.
  bool opensWith(const char *text) const {
    size_t offset = 0, length = strlen(text);
    while (offset < size && uint8_t(data[offset]) <= ' ')
      ++offset;
    return length <= size - offset && strncasecmp(data + offset, text, length) == 0;
  }

  bool isText() const {
    for (size_t offset = 0; offset < size; ++offset)
      if (int byte = (*this)[offset]; byte < ' ' && (byte < '\t' || byte > '\r'))
        return false;
    return true;
  }

private:
  static constexpr size_t kBytes = 4096;

  const char *data;
  size_t size;
};

} // namespace

/// The name of an archive's first member tells who wrote it.
static FileKind kindOfZip(const Head &head) {
  constexpr size_t kNameLength = 26, kName = 30;
  size_t nameEnd = kName + uint8_t(head[kNameLength]);
  if (head.has(".npy", nameEnd - strlen(".npy")))
    return FileKind::Npz;
  if (head.has("/data.pkl", nameEnd - strlen("/data.pkl")))
    return FileKind::TorchSave;
  return head.contains("/data/weights/") || head.contains("archive_format") ? FileKind::TorchExport
                                                                            : FileKind::Zip;
}

/// Protocol buffers have no magic number. A model has field 1, a small version, and then one of its
/// fields 2 to 8, which is a producer, a graph or the like.
static bool isOnnx(const Head &head) {
  return head[0] == 0x08 && head[1] < 0x20 && head[2] >> 3 >= 2 && head[2] >> 3 <= 8;
}

FileKind kindOfFile(Span file) {
  if (file.size == 0)
    return FileKind::Empty;
  Head head(file);
  // First, since it opens with a length, which may look like any short magic number.
  if (head.has("\0\0\0\0{", 4))
    return FileKind::Safetensors;
  if (head.has("\x93NUMPY"))
    return FileKind::Npy;
  if (head.has("ML\xefR"))
    return head.has("StableHLO", 5) ? FileKind::Vhlo : FileKind::Bytecode;
  if (head.has("\177ELF"))
    return FileKind::SharedLibrary;
  if (head.has("!<arch>\n"))
    return FileKind::StaticLibrary;
  if (head.has("PK\3\4"))
    return kindOfZip(head);
  if (head.has("\x1f\x8b\x08"))
    return FileKind::Gzip;
  if (head.has("\x89HDF"))
    return FileKind::Hdf5;
  if (head.has("\xff\xfe") || head.has("\xfe\xff"))
    return FileKind::Utf16Text;
  if (head.has("version https://git-lfs."))
    return FileKind::LfsPointer;
  if (head.opensWith("<!doctype") || head.opensWith("<html") || head.opensWith("<?xml"))
    return FileKind::Html;
  if (head.isText())
    return FileKind::Text;
  if (head.has("GGUF"))
    return FileKind::Gguf;
  if (head[0] == 0x80 && head[1] >= 2 && head[1] <= 5)
    return FileKind::Pickle;
  if (head.contains("ML\xefR"))
    return FileKind::JaxExport;
  return isOnnx(head) ? FileKind::Onnx : FileKind::Unknown;
}

static const char *nameOf(FileKind kind) {
  switch (kind) {
  case FileKind::Unknown:
    return "binary data";
  case FileKind::Empty:
    return "an empty file";
  case FileKind::Text:
    return "text";
  case FileKind::Utf16Text:
    return "UTF-16 text";
  case FileKind::Html:
    return "a web page";
  case FileKind::LfsPointer:
    return "a Git LFS pointer";
  case FileKind::Gzip:
    return "a gzip archive";
  case FileKind::Zip:
    return "a zip archive";
  case FileKind::Npy:
    return "an npy file";
  case FileKind::Npz:
    return "an npz archive";
  case FileKind::Safetensors:
    return "a safetensors file";
  case FileKind::Gguf:
    return "a GGUF file";
  case FileKind::Hdf5:
    return "an HDF5 file";
  case FileKind::Pickle:
    return "a Python pickle";
  case FileKind::TorchSave:
    return "a pickle from torch.save";
  case FileKind::TorchExport:
    return "a pt2 archive from torch.export";
  case FileKind::Onnx:
    return "an ONNX model";
  case FileKind::JaxExport:
    return "a serialised jax.export (VHLO)";
  case FileKind::Vhlo:
    return "VHLO (portable StableHLO)";
  case FileKind::Bytecode:
    return "MLIR bytecode";
  case FileKind::SharedLibrary:
    return "compiled code";
  case FileKind::StaticLibrary:
    return "a static library";
  }
  __builtin_unreachable();
}

/// What mends a file of this kind wherever it is given, if anything does.
static const char *remedyOf(FileKind kind) {
  switch (kind) {
  case FileKind::Empty:
    return "check the step that wrote it";
  case FileKind::Utf16Text:
    return "PowerShell's `>` turns bytes into that, so write the file directly";
  case FileKind::Html:
    return "download the file itself again";
  case FileKind::LfsPointer:
    return "run `git lfs pull`";
  case FileKind::Gzip:
  case FileKind::Zip:
    return "unpack it first";
  default:
    return nullptr;
  }
}

bool refuseKind(FileKind kind, const char *wanted, const char *remedy, Message &error) {
  return error.add("it is %s, not %s; %s", nameOf(kind), wanted,
                   remedyOf(kind) ? remedyOf(kind) : remedy);
}

} // namespace kina::rt
