#include "support/Source.h"

#include "formats/FileKind.h"
#include "support/Bytecode.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"

namespace kina {

using llvm::createStringError;
using llvm::StringRef;
using rt::FileKind;

static FileKind kindOf(StringRef bytes) { return rt::kindOfFile({bytes.data(), bytes.size()}); }

static const char *remedyFor(FileKind kind) {
  switch (kind) {
  case FileKind::Npy:
    return "a tensor goes in --input=@FILE";
  case FileKind::Safetensors:
    return "weights go in --parameters=FILE";
  case FileKind::TorchExport:
    return "pass what torch.export.load gives to kina.torch.export";
  case FileKind::JaxExport:
    return "save the text of jax.export.deserialize(...).mlir_module()";
  case FileKind::Vhlo:
    return "save StableHLO text, from JAX's as_text() or `stablehlo-translate --deserialize`";
  case FileKind::SharedLibrary:
    return "give its source";
  case FileKind::StaticLibrary:
    return "Kina can load only a .so";
  case FileKind::Unknown:
    return "text must be UTF-8, or UTF-16 with a byte-order mark";
  default:
    return "export the model from PyTorch with kina.torch.export, or from JAX as StableHLO text";
  }
}

static llvm::Error refuse(FileKind kind) {
  rt::Message cause;
  rt::refuseKind(kind, "a program that Kina reads", remedyFor(kind), cause);
  return createStringError(cause.text());
}

/// A CR alone ends a line too. CRs before an LF are what converting a file twice leaves.
static std::string withLineFeeds(StringRef text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    StringRef line = text.take_front(text.find('\r'));
    StringRef rest = text.drop_front(line.size()).ltrim('\r');
    result += line;
    if (!rest.starts_with("\n"))
      result.append(text.size() - line.size() - rest.size(), '\n');
    text = rest;
  }
  return result;
}

/// Whether some line begins with VHLO's function op, in either syntax.
static bool isVhloText(StringRef text) {
  size_t position = text.find("vhlo.func_v1");
  return position != StringRef::npos && text.take_front(position).rtrim(" \t\"").ends_with("\n");
}

static llvm::Error checkIsProgram(StringRef text) {
  FileKind kind = kindOf(text);
  if (kind != FileKind::Text && kind != FileKind::Unknown)
    return refuse(kind);
  // Other control characters are for the parsers to report.
  if (StringRef before = text.take_front(text.find('\0')); before.size() != text.size()) {
    if (kindOf(before) != FileKind::Text)
      return refuse(FileKind::Unknown);
    return createStringError("line " + llvm::Twine(before.count('\n') + 1) + " has a NUL byte; " +
                             remedyFor(FileKind::Unknown));
  }
  if (isVhloText(text))
    return refuse(FileKind::Vhlo);
  if (text.starts_with("HloModule "))
    return createStringError("it is XLA's HLO, not StableHLO; save the text of JAX's "
                             "jit(f).lower(...).as_text(), without compile()");
  return llvm::Error::success();
}

static llvm::Expected<SourceBuffer> decodeText(SourceBuffer file) {
  StringRef text = file->getBuffer();
  std::string utf8, normalized;
  if (kindOf(text) == FileKind::Utf16Text) {
    if (!llvm::convertUTF16ToUTF8String(llvm::ArrayRef(text.data(), text.size()), utf8))
      return createStringError("its UTF-16 is cut short or damaged; save it again as UTF-8");
    text = utf8;
  }
  text.consume_front("\xef\xbb\xbf");
  if (llvm::Error error = checkIsProgram(text))
    return error;
  if (text.contains('\r'))
    text = normalized = withLineFeeds(text);
  if (text.begin() == file->getBufferStart())
    return file;
  return llvm::MemoryBuffer::getMemBufferCopy(text, file->getBufferIdentifier());
}

static llvm::Expected<SourceBuffer> decode(llvm::ErrorOr<SourceBuffer> file) {
  if (file.getError() == std::errc::is_a_directory)
    return createStringError("it is a directory; name a file in it");
  if (!file)
    return llvm::errorCodeToError(file.getError());
  if (kindOf((*file)->getBuffer()) == FileKind::Bytecode)
    return prepareBytecode(std::move(*file));
  return decodeText(std::move(*file));
}

llvm::Expected<SourceBuffer> decodeSource(StringRef path, llvm::ErrorOr<SourceBuffer> file) {
  llvm::Expected<SourceBuffer> source = decode(std::move(file));
  if (source)
    return source;
  return createStringError("cannot read '" + path + "': " + toString(source.takeError()));
}

bool isKinaSource(llvm::MemoryBufferRef source) {
  StringRef name = source.getBufferIdentifier(), text = source.getBuffer().ltrim();
  if (kindOf(source.getBuffer()) == FileKind::Bytecode || name.ends_with(".mlir"))
    return false;
  if (name.ends_with(".kina"))
    return true;
  while (text.starts_with("//"))
    text = text.split('\n').second.ltrim();
  StringRef word = text.take_while(llvm::isAlnum);
  return !text.empty() && !StringRef("#!\"%").contains(text.front()) && !text.starts_with("{-#") &&
         word != "module" && word != "func" && word != "builtin";
}

} // namespace kina
