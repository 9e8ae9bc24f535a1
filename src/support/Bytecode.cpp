#include "support/Bytecode.h"

#include "mlir/Bytecode/Encoding.h"
#include "llvm/ADT/bit.h"
#include "llvm/Config/llvm-config.h"

#include <array>

namespace kina {

using llvm::createStringError;
using llvm::StringRef;
namespace Section = mlir::bytecode::Section;

namespace {

struct Layout {
  uint64_t version = 0;
  StringRef producer;
  std::array<StringRef, Section::kNumSections> sections;
  llvm::Align alignment;
};

} // namespace

static constexpr char kDamaged[] = "its bytecode is cut short or damaged; write it again";
static constexpr char kTooNew[] =
    "its bytecode is newer than MLIR " LLVM_VERSION_STRING "; save the module as text";

/// The zeros that end a number's first byte count the bytes that follow it.
static std::optional<uint64_t> takeNumber(StringRef &bytes) {
  size_t following = bytes.empty() ? 0 : llvm::countr_zero(uint8_t(bytes.front()));
  if (following >= bytes.size())
    return std::nullopt;
  bool isFull = following == sizeof(uint64_t);
  uint64_t value = 0;
  std::memcpy(&value, bytes.data() + isFull, following + !isFull);
  bytes = bytes.drop_front(following + 1);
  return isFull ? value : value >> (following + 1);
}

/// Takes what follows the producer: sections, each with an id, a length and perhaps an alignment.
static bool findSections(StringRef file, StringRef rest, Layout &layout) {
  constexpr uint8_t kIsAligned = 0x80;
  while (!rest.empty()) {
    uint8_t flaggedId = rest.front(), id = flaggedId & ~kIsAligned;
    rest = rest.drop_front();
    std::optional<uint64_t> length = takeNumber(rest);
    uint64_t alignment = flaggedId & kIsAligned ? takeNumber(rest).value_or(0) : 1;
    if (id >= Section::kNumSections || !length || !llvm::isPowerOf2_64(alignment) ||
        alignment > file.size())
      return false;
    layout.alignment = std::max(layout.alignment, llvm::Align(alignment));
    rest = file.substr(llvm::alignTo(file.size() - rest.size(), alignment));
    if (*length > rest.size())
      return false;
    layout.sections[id] = rest.take_front(*length);
    rest = rest.drop_front(*length);
  }
  return !layout.sections[Section::kIR].empty();
}

/// Takes a count of things that each need a byte of `section`. The reader allocates that many.
static std::optional<uint64_t> takeCount(StringRef &section) {
  std::optional<uint64_t> count = takeNumber(section);
  return count && *count <= section.size() ? count : std::nullopt;
}

/// Attributes and then types are listed in groups, which the reader lets overrun their count.
static bool isOffsetTableSound(StringRef section) {
  for (std::optional<uint64_t> left : {takeCount(section), takeCount(section)}) {
    if (!left)
      return false;
    while (*left > 0) {
      std::optional<uint64_t> dialect = takeNumber(section), size = takeCount(section);
      if (!dialect || !size || *size > *left)
        return false;
      for (*left -= *size; *size > 0; --*size)
        takeNumber(section);
    }
  }
  return true;
}

static llvm::Error checkTables(Layout layout) {
  StringRef &dialects = layout.sections[Section::kDialect];
  StringRef &properties = layout.sections[Section::kProperties];
  std::optional<uint64_t> dialectCount = takeCount(dialects);
  for (uint64_t i = 0; i < dialectCount; ++i) {
    // Later releases of MLIR give the builtin dialect a version, which the low bit announces.
    bool isFlagged = takeNumber(dialects).value_or(0) & 1;
    if (isFlagged && layout.version >= mlir::bytecode::kDialectVersioning)
      return createStringError(kTooNew);
  }
  bool countsOps = layout.version >= mlir::bytecode::kElideUnknownBlockArgLocation;
  if (dialectCount && (!countsOps || takeCount(dialects)) &&
      takeCount(layout.sections[Section::kString]) &&
      (properties.empty() || takeCount(properties)) &&
      isOffsetTableSound(layout.sections[Section::kAttrTypeOffset]))
    return llvm::Error::success();
  return createStringError(kDamaged);
}

/// Only a dialect's own library knows how its ops store their attributes. Kina has its own
/// declarations of these dialects, so it would drop or mistake what anyone else wrote.
static llvm::Error checkDialects(const Layout &layout) {
  if (layout.producer == "MLIR" LLVM_VERSION_STRING)
    return llvm::Error::success();
  for (StringRef dialect : {"stablehlo", "mhlo", "chlo", "sdy", "torch"})
    if (layout.sections[Section::kString].contains('\0' + dialect.str() + '\0'))
      return createStringError("it is bytecode of the " + dialect +
                               " dialect, which Kina reads only as text; save the module as text");
  return llvm::Error::success();
}

llvm::Expected<SourceBuffer> prepareBytecode(SourceBuffer file) {
  constexpr size_t kMagicBytes = 4;
  StringRef bytes = file->getBuffer(), rest = bytes.drop_front(kMagicBytes);
  Layout layout;
  layout.version = takeNumber(rest).value_or(0);
  if (layout.version > mlir::bytecode::kVersion)
    return createStringError(kTooNew);
  std::tie(layout.producer, rest) = rest.split('\0');
  if (!findSections(bytes, rest, layout))
    return createStringError(kDamaged);
  if (llvm::Error error = checkDialects(layout))
    return error;
  if (llvm::Error error = checkTables(layout))
    return error;
  if (llvm::isAddrAligned(layout.alignment, bytes.data()))
    return file;
  auto aligned = llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
      bytes.size(), file->getBufferIdentifier(), layout.alignment);
  if (!aligned)
    return createStringError("not enough memory");
  llvm::copy(bytes, aligned->getBufferStart());
  return aligned;
}

} // namespace kina
