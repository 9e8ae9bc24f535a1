#include "format/Format.h"

#include "format/Layout.h"
#include "support/Source.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"

namespace kina::format {

static llvm::Expected<Outline> readOutline(llvm::MemoryBufferRef source) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(source), SMLoc());
  DiagnosticCollector diagnostics(context, sources);
  lang::Reporter reporter(sources, context);
  lang::SyntaxArena arena;
  if (const lang::FunctionSyntax *file = lang::parse(source.getBuffer(), arena, reporter))
    return outlineOf(source.getBuffer(), lang::tokenize(source.getBuffer(), reporter), *file);
  reporter.flush();
  return diagnostics.takeError();
}

/// The parser sees only the tokens, and whether a `<` touches a name, which shows in its role. So
/// two texts that agree in this are one program.
static bool haveSameContent(const Outline &left, const Outline &right) {
  return llvm::equal(left.pieces, right.pieces, [](const Piece &a, const Piece &b) {
    return a.text == b.text && a.role == b.role && a.commentAfter == b.commentAfter &&
           llvm::equal(a.commentsAbove, b.commentsAbove,
                       [](const Comment &x, const Comment &y) { return x.text == y.text; });
  });
}

static std::string toUtf16(StringRef text, bool isBigEndian) {
  SmallVector<llvm::UTF16> units{UNI_UTF16_BYTE_ORDER_MARK_NATIVE}, rest;
  llvm::convertUTF8ToUTF16String(text, rest);
  units.append(rest);
  std::string bytes;
  for (llvm::UTF16 unit : units) {
    char high = char(unit >> 8), low = char(unit);
    bytes += {isBigEndian ? high : low, isBigEndian ? low : high};
  }
  return bytes;
}

/// Undoes what `decodeSource` did to `original`. Its first line end decides for all.
static std::string encodeLike(StringRef original, std::string text) {
  ArrayRef bytes(original.data(), original.size());
  bool isUtf16 = llvm::hasUTF16ByteOrderMark(bytes);
  std::string narrowed;
  if (isUtf16)
    llvm::convertUTF16ToUTF8String(bytes, narrowed);
  StringRef plain = isUtf16 ? StringRef(narrowed) : original;
  if (plain.substr(plain.find_first_of("\r\n")).starts_with("\r"))
    text = llvm::join(llvm::split(text, '\n'), "\r\n");
  if (isUtf16)
    return toUtf16(text, original.starts_with("\xfe"));
  constexpr StringRef kUtf8Mark = "\xef\xbb\xbf";
  return original.starts_with(kUtf8Mark) ? kUtf8Mark.str() + text : text;
}

static llvm::Expected<SourceBuffer> decode(StringRef bytes, StringRef name) {
  return decodeSource(name, llvm::MemoryBuffer::getMemBufferCopy(bytes, name));
}

/// Reads the new bytes as the compiler would.
static bool stillHolds(StringRef bytes, StringRef name, const Outline &original) {
  std::optional<SourceBuffer> source = llvm::expectedToOptional(decode(bytes, name));
  std::optional<Outline> outline =
      source ? llvm::expectedToOptional(readOutline(**source)) : std::nullopt;
  return outline && haveSameContent(*outline, original);
}

llvm::Expected<std::string> formatFile(llvm::MemoryBufferRef file) {
  StringRef name = file.getBufferIdentifier();
  llvm::Expected<SourceBuffer> source = decode(file.getBuffer(), name);
  if (!source)
    return source.takeError();
  if (!isKinaSource(**source))
    return llvm::createStringError("cannot format '" + name + "': it is not in Kina's language");
  llvm::Expected<Outline> outline = readOutline(**source);
  if (!outline)
    return outline.takeError();
  std::string bytes = encodeLike(file.getBuffer(), layOut(*outline));
  if (!stillHolds(bytes, name, *outline))
    return llvm::make_error<Diagnosed>(
        (name + ": error: formatting would change the program, so it is left as it is\n").str(),
        /*isInternal=*/true);
  return bytes;
}

} // namespace kina::format
