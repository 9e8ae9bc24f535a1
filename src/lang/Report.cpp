#include "lang/Report.h"

#include <map>
#include <set>

namespace kina::lang {

Report &Report::note(Span span, const Twine &text) {
  if (span.data())
    notes.push_back({span, text.str()});
  return *this;
}

Report &Reporter::error(Span span, const Twine &text) {
  return reports.emplace_back(Report{{span, text.str()}, {}, {}});
}

unsigned Reporter::bufferOf(Span span) const {
  return sources.FindBufferContainingLoc(SMLoc::getFromPointer(span.begin()));
}

StringRef Reporter::fileOf(Span span) const {
  return sources.getMemoryBuffer(bufferOf(span))->getBufferIdentifier();
}

bool Reporter::isInPrelude(Span span) const {
  return std::less_equal<>()(prelude.begin(), span.begin()) &&
         std::less<>()(span.begin(), prelude.end());
}

Location Reporter::locate(Span span) {
  unsigned id = bufferOf(span);
  const llvm::MemoryBuffer *buffer = sources.getMemoryBuffer(id);
  std::vector<const char *> &starts = lineStarts[id];
  if (starts.empty()) {
    starts.push_back(buffer->getBufferStart());
    for (const char &c : buffer->getBuffer())
      if (c == '\n')
        starts.push_back(&c + 1);
  }
  unsigned line = llvm::upper_bound(starts, span.begin()) - starts.begin();
  unsigned column = span.begin() - starts[line - 1] + 1;
  // Only a span's first line is shown.
  size_t length = span.size();
  if (line < starts.size())
    length = std::min<size_t>(length, starts[line] - 1 - span.begin());
  return FileLineColRange::get(StringAttr::get(&context, buffer->getBufferIdentifier()), line,
                               column, column + std::max<size_t>(length, 1));
}

/// A fault inside the prelude is that of the user's call.
void Reporter::blameCaller(Report &report) const {
  auto inPrelude = [&](const Report::Line &line) { return isInPrelude(line.span); };
  auto caller = llvm::find_if_not(report.calls, inPrelude);
  if (!inPrelude(report.error) || caller == report.calls.end())
    return;
  report.note(report.error.span, "the prelude needs this");
  report.error = {caller->span, caller->text + ": " + report.error.text};
  report.calls.erase(report.calls.begin(), std::next(caller));
}

void Reporter::flush() {
  for (Report &report : reports)
    blameCaller(report);
  auto position = [&](const Report &report) {
    return std::pair(bufferOf(report.error.span), report.error.span.data());
  };
  std::multimap<std::pair<unsigned, const char *>, const Report *> ordered;
  for (const Report &report : reports)
    ordered.emplace(position(report), &report);

  std::set<std::pair<const char *, std::string>> seen;
  for (const Report &report : llvm::make_pointee_range(llvm::make_second_range(ordered))) {
    if (!seen.emplace(report.error.span.data(), report.error.text).second)
      continue;
    InFlightDiagnostic diagnostic = emitError(locate(report.error.span)) << report.error.text;
    for (const Report::Line &note : report.notes)
      diagnostic.attachNote(locate(note.span)) << note.text;
    for (const Report::Line &call : report.calls)
      diagnostic.attachNote(locate(call.span)) << call.text;
  }
  reports.clear();
}

std::string quoted(const Twine &text) { return ("`" + text + "`").str(); }

std::string suggestion(StringRef name, ArrayRef<StringRef> candidates) {
  StringRef best;
  unsigned limit = name.size() < 3 ? 1 : std::max<size_t>(2, name.size() / 3), least = limit + 1;
  for (StringRef candidate : candidates) {
    unsigned distance = name.edit_distance_insensitive(candidate, true, limit);
    if (distance < name.size() && std::pair(distance, candidate) < std::pair(least, best)) {
      least = distance;
      best = candidate;
    }
  }
  return best.empty() ? "" : "; did you mean " + quoted(best) + "?";
}

} // namespace kina::lang
