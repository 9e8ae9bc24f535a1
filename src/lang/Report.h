// Places in the source, and the errors that point at them.
#pragma once

#include "support/Diagnostics.h"

#include <deque>

namespace kina::lang {

/// A piece of a buffer that the SourceMgr owns.
using Span = StringRef;

inline Span spanning(Span first, Span last) {
  return {first.begin(), size_t(last.end() - first.begin())};
}

/// An error with its notes. Returning one from a function gives that function's failure value.
struct Report {
  struct Line {
    Span span;
    std::string text;
  };
  Line error;
  std::vector<Line> notes;
  /// The calls that led to the error, innermost first.
  std::vector<Line> calls;

  /// Does nothing for an empty span.
  Report &note(Span span, const Twine &text);

  template <typename T>
  operator T *() const {
    return nullptr;
  }
  template <typename T>
  operator FailureOr<T>() const {
    return failure();
  }
  operator LogicalResult() const { return failure(); }
};

/// Collects errors, so that they come out in source order and each once.
class Reporter {
public:
  Reporter(llvm::SourceMgr &sources, MLIRContext &context) : sources(sources), context(context) {}

  Report &error(Span span, const Twine &text);
  size_t errorCount() const { return reports.size(); }
  /// Emits everything as MLIR diagnostics.
  void flush();

  Location locate(Span span);
  StringRef fileOf(Span span) const;
  bool isInPrelude(Span span) const;

  llvm::SourceMgr &sources;
  Span prelude;

private:
  void blameCaller(Report &report) const;
  unsigned bufferOf(Span span) const;

  MLIRContext &context;
  std::deque<Report> reports;
  /// Where each line of a buffer starts. The SourceMgr would rescan a line for every column.
  DenseMap<unsigned, std::vector<const char *>> lineStarts;
};

/// `text` between backticks.
std::string quoted(const Twine &text);
/// "; did you mean `x`?" if a candidate is near `name`, else nothing.
std::string suggestion(StringRef name, ArrayRef<StringRef> candidates);

} // namespace kina::lang
