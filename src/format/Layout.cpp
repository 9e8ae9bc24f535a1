// A line's indentation follows from the group that it is in and from the lines above it.
//
//   let f = fn(a: A,            An item lines up with the first item,
//              b: B) {
//     let c = a +               which is indented if the opener ends its line.
//             b in              The rest of an expression lines up with its start,
//     c                         and what follows an `in` with the first `let`.
//   } in                        A closer goes back to the line on which its construct began.
#include "format/Layout.h"

#include "format/LineBreaks.h"

namespace kina::format {
namespace {

class Writer {
public:
  explicit Writer(Outline &outline)
      : outline(outline), pieces(outline.pieces), breaks(outline), margins(outline.groups.size()) {}

  std::string write() {
    for (size_t i = 0; i + 1 < pieces.size(); ++i) {
      if (pieces[i].startsLine)
        startLine(i);
      else if (pieces[i].followsSpace)
        append(" ", 1);
      place(i);
    }
    writeComments(pieces.size() - 1, 0);
    return joinLines();
  }

private:
  /// The columns that a group's lines refer to.
  struct Margins {
    /// The indentation that held when it opened.
    int outer = 0;
    /// Of its first piece.
    int start = 0;
    /// Of its items; for a form, of the line that has its latest keyword.
    int item = 0;
    /// For a line that goes on with the current expression.
    int continuation = 0;
    /// Whether one of a form's keywords has ended a line.
    bool hangs = false;
  };

  struct Line {
    std::string code;
    int width = 0;
    StringRef comment;
  };

  static bool opensPart(const Piece &piece) {
    return piece.role == Role::Link || piece.role == Role::Colon ||
           piece.isAnyOf({"if", "then", "else", "handle", "with"});
  }

  int indentOf(size_t position) const {
    if (position == 0)
      return 0;
    const Piece &before = pieces[position - 1], &piece = pieces[position];
    const Margins &around = margins[outline.groupAround(position)];
    if (piece.role == Role::Closer)
      return around.outer;
    if (before.role == Role::Opener)
      return around.outer + kIndent;
    if (before.role == Role::Comma || before.is("in") || piece.is("in"))
      return around.item;
    if (piece.isAnyOf({"then", "else", "with"}))
      return around.hangs ? around.item : around.start;
    return opensPart(before) ? around.item + kIndent : around.continuation;
  }

  void append(StringRef text, int width) {
    lines.back().code += text;
    lines.back().width += width;
  }

  /// Blank lines are kept one at a time, and not just after an opener.
  void newLine(int indent, bool followsBlankLine) {
    if (followsBlankLine && allowsBlankLine)
      lines.emplace_back();
    lines.push_back({std::string(indent, ' '), indent, {}});
    allowsBlankLine = true;
  }

  void writeComments(size_t position, int indent) {
    for (const Comment &comment : pieces[position].commentsAbove) {
      newLine(indent, comment.followsBlankLine);
      lines.back().code += comment.text;
    }
  }

  void startLine(size_t position) {
    const Piece &piece = pieces[position];
    bool isCloser = piece.role == Role::Closer;
    lineIndent = indentOf(position);
    writeComments(position, lineIndent + (isCloser ? kIndent : 0));
    newLine(lineIndent, piece.followsBlankLine && !isCloser);
    breaks.fitLine(position, lineIndent);
  }

  void updateMargins(size_t position, int column) {
    const Piece &piece = pieces[position], *before = position > 0 ? &piece - 1 : nullptr;
    Margins &around = margins[outline.groupAround(position)];
    bool startsItem =
        !before || before->role == Role::Opener || before->role == Role::Comma || before->is("in");
    if (startsItem || opensPart(*before))
      around.continuation = column + (piece.startsLine ? kIndent : 0);
    if ((before && before->role == Role::Opener) ||
        (piece.startsLine && piece.isAnyOf({"then", "else", "with"})))
      around.item = column;
    around.hangs |= piece.startsLine && before && opensPart(*before);

    const Group &own = outline.groups[piece.group];
    if (piece.group == 0 || own.first != position)
      return;
    bool isAligned = startsItem || own.kind == Group::Bindings;
    margins[piece.group] = {lineIndent, column, isAligned ? column : lineIndent, column + kIndent};
    if (own.kind == Group::Bindings)
      lineIndent = column;
  }

  void place(size_t position) {
    const Piece &piece = pieces[position];
    updateMargins(position, lines.back().width);
    append(piece.text, piece.width());
    lines.back().comment = piece.commentAfter;
    allowsBlankLine = piece.role != Role::Opener;
    for (size_t group = piece.group; group != 0 && outline.groups[group].last == position;
         group = outline.groups[group].parent)
      lineIndent = margins[group].outer;
  }

  /// The comments that end neighbouring lines begin in one column.
  std::string joinLines() const {
    std::string text;
    for (ArrayRef<Line> rest = lines; !rest.empty();) {
      size_t count = rest.take_until([](const Line &line) { return line.comment.empty(); }).size();
      ArrayRef<Line> run = rest.take_front(std::max<size_t>(count, 1));
      int widest = 0;
      for (const Line &line : run)
        widest = std::max(widest, line.width);
      for (const Line &line : run) {
        text += line.code;
        if (!line.comment.empty())
          text.append(widest + 1 - line.width, ' ').append(line.comment);
        text += '\n';
      }
      rest = rest.drop_front(run.size());
    }
    return text;
  }

  const Outline &outline;
  const std::vector<Piece> &pieces;
  LineBreaks breaks;
  /// For each group.
  std::vector<Margins> margins;
  std::vector<Line> lines;
  /// That of the line on which the current construct began.
  int lineIndent = 0;
  bool allowsBlankLine = false;
};

} // namespace

std::string layOut(Outline outline) { return Writer(outline).write(); }

} // namespace kina::format
