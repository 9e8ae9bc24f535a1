// Runs the compiler on a document.
#include "lsp/Document.h"

#include "driver/Compilation.h"

#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

namespace kina::lsp {
namespace {

/// A file full of errors is of no use to anyone, and each takes time to place.
constexpr size_t kMostDiagnostics = 100;

struct Place {
  llvm::MemoryBufferRef file;
  StringRef span;
};

std::optional<Place> placeOf(Location location, ArrayRef<llvm::MemoryBufferRef> files) {
  auto range = location->findInstanceOf<FileLineColRange>();
  const auto *file = llvm::find_if(files, [&](llvm::MemoryBufferRef each) {
    return range && each.getBufferIdentifier() == range.getFilename();
  });
  if (file == files.end() || range.getStartLine() == 0)
    return std::nullopt;
  StringRef text = file->getBuffer();
  StringRef line =
      text.substr(offsetOf(text, {int(range.getStartLine()) - 1, 0})).split('\n').first;
  size_t first = std::max(range.getStartColumn(), 1U) - 1;
  return Place{*file, line.slice(first, std::max(range.getEndColumn(), 1U) - 1)};
}

/// The import of the file at `path`; else the first, through which it may come; else the start.
StringRef findImport(StringRef text, StringRef path) {
  llvm::Regex import("^([^/]|/[^/])*(import[[:space:]]*\"([^\"]*)\")");
  std::optional<StringRef> first;
  for (StringRef line : llvm::split(text, '\n')) {
    SmallVector<StringRef> parts;
    if (!line.contains("import") || !import.match(line, &parts))
      continue;
    if (path.ends_with(parts[3]))
      return parts[2];
    first = first.value_or(parts[2]);
  }
  return first.value_or(text.take_front(0));
}

/// An error in another file is shown at the call or the import that leads to it.
protocol::Diagnostic convert(const Diagnostic &diagnostic, ArrayRef<llvm::MemoryBufferRef> files) {
  StringRef text = files.front().getBuffer();
  auto isHere = [&](const Place &place) { return place.file.getBufferStart() == text.begin(); };
  protocol::Diagnostic result;
  result.source = "kina";
  result.severity = diagnostic.getSeverity() == DiagnosticSeverity::Error
                        ? protocol::DiagnosticSeverity::Error
                        : protocol::DiagnosticSeverity::Warning;
  result.message = asUtf8(diagnostic.str());
  result.relatedInformation.emplace();
  auto relate = [&](const Place &place, const std::string &message) {
    if (std::optional<protocol::Location> location = locationOf(place.file, place.span))
      result.relatedInformation->emplace_back(*location, message);
  };

  std::optional<StringRef> shownAt;
  std::optional<Place> origin = placeOf(diagnostic.getLocation(), files);
  StringRef path = origin ? origin->file.getBufferIdentifier() : "";
  if (origin && isHere(*origin)) {
    shownAt = origin->span;
  } else if (origin) {
    relate(*origin, result.message);
    result.message.insert(0, asUtf8("in " + llvm::sys::path::filename(path).str() + ": "));
  }
  for (const Diagnostic &note : diagnostic.getNotes()) {
    std::optional<Place> place = placeOf(note.getLocation(), files);
    if (!place)
      continue;
    relate(*place, asUtf8(note.str()));
    if (!shownAt && isHere(*place))
      shownAt = place->span;
  }
  result.range = rangeOf(text, shownAt  ? *shownAt
                               : origin ? findImport(text, path)
                                        : text.take_front(0));
  return result;
}

} // namespace

std::vector<protocol::Diagnostic> check(const Document &document) {
  std::unique_ptr<llvm::MemoryBuffer> source = document.source();
  Compilation compilation(*source, {.allowManyEntries = true}, {});
  std::vector<protocol::Diagnostic> found;
  ScopedDiagnosticHandler listener = compilation.listen([&](const Diagnostic &diagnostic) {
    if (found.size() < kMostDiagnostics)
      found.push_back(convert(diagnostic, compilation.sourceFiles()));
  });
  std::string failure = toString(compilation.lowerToCore(Purpose::Check));
  if (found.empty() && !failure.empty())
    found.push_back({{}, protocol::DiagnosticSeverity::Error, "kina", asUtf8(failure)});
  return found;
}

void inspectAt(const Document &document, protocol::Position position,
               function_ref<void(const lang::Inspection &, const char *cursor)> look) {
  std::unique_ptr<llvm::MemoryBuffer> source = document.source();
  const char *cursor = source->getBufferStart() + offsetOf(source->getBuffer(), position);
  Compilation(*source, {}, {}).inspect([&](const lang::Inspection &seen) { look(seen, cursor); });
}

} // namespace kina::lsp
