#include "lsp/Positions.h"

#include "llvm/Support/Path.h"

namespace kina::lsp {

/// The units of UTF-16 that a byte of UTF-8 stands for. A sequence's first byte has them all.
static int unitsOf(uint8_t byte) { return (byte & 0xc0) == 0x80 ? 0 : byte >= 0xf0 ? 2 : 1; }

static size_t lineLength(StringRef text) {
  return std::min(text.find_first_of("\r\n"), text.size());
}

/// Takes off the first line, with its LF, CRLF or CR. Does nothing, and gives false, for the last.
static bool consumeLine(StringRef &text) {
  StringRef rest = text.substr(lineLength(text));
  if (rest.empty())
    return false;
  text = rest.drop_front(rest.starts_with("\r\n") ? 2 : 1);
  return true;
}

size_t offsetOf(StringRef text, protocol::Position position) {
  StringRef rest = text;
  for (int line = 0; line < position.line; ++line)
    if (!consumeLine(rest))
      return text.size();
  size_t bytes = 0, length = lineLength(rest);
  for (int units = 0; bytes < length && (units < position.character || !unitsOf(rest[bytes]));)
    units += unitsOf(rest[bytes++]);
  return text.size() - rest.size() + bytes;
}

protocol::Position positionOf(StringRef text, size_t offset) {
  protocol::Position position;
  StringRef rest = text.take_front(offset);
  while (consumeLine(rest))
    ++position.line;
  for (char byte : rest)
    position.character += unitsOf(byte);
  return position;
}

protocol::Range rangeOf(StringRef text, StringRef span) {
  return {positionOf(text, span.begin() - text.begin()),
          positionOf(text, span.end() - text.begin())};
}

std::optional<protocol::Location> locationOf(llvm::MemoryBufferRef file, StringRef span) {
  SmallString<128> path = file.getBufferIdentifier();
  if (!llvm::sys::path::is_absolute(path))
    return std::nullopt;
  llvm::sys::path::remove_dots(path, /*remove_dot_dot=*/true);
  std::optional<protocol::URIForFile> uri =
      llvm::expectedToOptional(protocol::URIForFile::fromFile(path));
  if (!uri)
    return std::nullopt;
  return protocol::Location(*uri, rangeOf(file.getBuffer(), span));
}

std::string asSource(StringRef text) {
  std::string source = text.consume_front("\xef\xbb\xbf") ? " " : "";
  for (StringRef line = text; consumeLine(text); line = text)
    source.append(line.take_front(lineLength(line))).push_back('\n');
  return source.append(text);
}

std::string asUtf8(StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

} // namespace kina::lsp
