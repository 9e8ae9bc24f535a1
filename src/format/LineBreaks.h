// Decides which pieces start a line.
#pragma once

#include "format/Outline.h"

namespace kina::format {

constexpr int kLineWidth = 100, kIndent = 2;

class LineBreaks {
public:
  /// Keeps the source's breaks where a break makes sense, and adds those that they imply.
  explicit LineBreaks(Outline &outline);

  /// Breaks the line that begins with piece `first`, at column `indent`, if it is too long. No
  /// earlier line changes.
  void fitLine(size_t first, int indent);

private:
  struct Line {
    size_t first;
    int indent;
  };

  bool mayStartLine(size_t piece) const;
  void breakBefore(size_t piece);
  void noteSpansLines(size_t group);

  std::optional<int> rankOf(size_t piece) const;
  std::optional<size_t> findOverflow(Line line) const;
  SmallVector<size_t> candidatesUpTo(Line line, size_t overflow) const;
  bool fitsOnNextLine(Line line, size_t piece) const;
  bool isGood(Line line, ArrayRef<size_t> candidates) const;
  void wrapBefore(size_t piece);

  Outline &outline;
  std::vector<Piece> &pieces;
  /// These are for each group.
  std::vector<bool> spansLines;
  std::vector<int> depths;
};

} // namespace kina::format
