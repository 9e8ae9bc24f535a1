// The author's line breaks stay, and breaks are only ever added: those that other breaks imply, and
// those that a long line needs. Formatting the result again therefore finds nothing to do.
//
// A long line breaks at the outermost place that is good. Here that is not after the `=` or a
// comma, since the line ends in a body, which is better opened up:
//
//   let y = fold(n, x, fn(i, x) { step(x) ... }) in      let y = fold(n, x, fn(i, x) {
//                                                          step(x) ...
//                                                        }) in
#include "format/LineBreaks.h"

namespace kina::format {

LineBreaks::LineBreaks(Outline &outline)
    : outline(outline), pieces(outline.pieces), spansLines(outline.groups.size()),
      depths(outline.groups.size()) {
  // A type reads best whole, so what is between `<` and `>` counts as deeper than it is.
  constexpr int kAngleDepth = 3;
  for (auto [i, group] : llvm::drop_begin(llvm::enumerate(outline.groups)))
    depths[i] = depths[group.parent] + (pieces[group.first].is("<") ? kAngleDepth : 1);

  SmallVector<size_t> kept;
  bool isCarried = false;
  for (size_t i = 1; i + 1 < pieces.size(); ++i) {
    Piece &piece = pieces[i];
    bool isWritten = std::exchange(piece.startsLine, false) || isCarried;
    bool hasComment = !piece.commentsAbove.empty() || !pieces[i - 1].commentAfter.empty();
    if (hasComment || (isWritten && mayStartLine(i)))
      kept.push_back(i);
    else
      piece.followsBlankLine = false;
    // A break before a comma or an `in` moves to after it.
    isCarried = isWritten && (piece.role == Role::Comma || piece.is("in"));
  }
  for (size_t piece : kept)
    breakBefore(piece);
}

bool LineBreaks::mayStartLine(size_t position) const {
  const Piece &before = pieces[position - 1], &piece = pieces[position];
  if (piece.role == Role::Closer)
    return before.role != Role::Opener;
  if (piece.is("if") && before.is("else"))
    return outline.groups[piece.group].first == position;
  return piece.role == Role::Infix || piece.role == Role::Dot ||
         piece.isAnyOf({"then", "else", "with"}) ||
         llvm::is_contained({Role::Opener, Role::Comma, Role::Infix, Role::Colon}, before.role) ||
         before.isAnyOf({"=", "=>", "->", "in", "if", "then", "else", "handle", "with"});
}

void LineBreaks::breakBefore(size_t piece) {
  if (std::exchange(pieces[piece].startsLine, true))
    return;
  size_t around = outline.groupAround(piece);
  // An opener ends its line just when its closer starts one.
  const Group &group = outline.groups[around];
  if (group.hasBrackets() && (piece == group.first + 1 || piece == group.last)) {
    breakBefore(group.first + 1);
    breakBefore(group.last);
  }
  // A branch that has lines of its own does not share the last with its `else`.
  if (pieces[piece - 1].is("then"))
    breakBefore(*llvm::upper_bound(group.separators, piece));
  noteSpansLines(around);
}

/// A body that spans lines has its braces apart, and a chain of bindings has a line for each.
void LineBreaks::noteSpansLines(size_t index) {
  if (index == 0 || spansLines[index])
    return;
  spansLines[index] = true;
  const Group &group = outline.groups[index];
  if (group.kind == Group::Body)
    breakBefore(group.last);
  if (group.kind == Group::Bindings) {
    for (size_t separator : group.separators)
      breakBefore(separator + 1);
    if (group.first > 0 && pieces[group.first - 1].isAnyOf({"=", "=>", "then", "else"}))
      breakBefore(group.first);
  }
  noteSpansLines(group.parent);
}

/// Nothing if a long line may not break before this piece. Lower ranks are further out.
std::optional<int> LineBreaks::rankOf(size_t position) const {
  const Piece &before = pieces[position - 1], &piece = pieces[position];
  if (piece.role == Role::Closer || !mayStartLine(position))
    return std::nullopt;
  constexpr int kRanksPerGroup = 10;
  int outermost = kRanksPerGroup * depths[outline.groupAround(position)];
  if (before.role == Role::Opener || before.is("in") || piece.isAnyOf({"else", "with"}))
    return outermost;
  if (before.role == Role::Comma || before.isAnyOf({"then", "else"}))
    return outermost + 1;
  if (before.isAnyOf({"=", "=>"}))
    return outermost + 2;
  if (before.role == Role::Infix)
    return outermost + 2 + before.precedence;
  return std::nullopt;
}

/// The first piece that ends past the last column.
std::optional<size_t> LineBreaks::findOverflow(Line line) const {
  int column = line.indent;
  for (size_t i = line.first; i == line.first || !pieces[i].startsLine; ++i) {
    column += pieces[i].width() + (i > line.first && pieces[i].followsSpace);
    if (column > kLineWidth)
      return i;
  }
  return std::nullopt;
}

/// The last place of each rank, among those that lead in to the overflow; outermost first. Failing
/// any, the first place after it.
SmallVector<size_t> LineBreaks::candidatesUpTo(Line line, size_t overflow) const {
  SmallVector<size_t> candidates;
  int lowest = INT_MAX;
  for (size_t i = overflow; i > line.first; --i) {
    if (std::optional<int> rank = rankOf(i); rank && *rank < lowest) {
      lowest = *rank;
      candidates.insert(candidates.begin(), i);
    }
  }
  for (size_t i = overflow + 1; candidates.empty() && !pieces[i].startsLine; ++i)
    if (rankOf(i))
      candidates.push_back(i);
  return candidates;
}

/// Whether a break here leaves no need for any that is further in.
bool LineBreaks::fitsOnNextLine(Line line, size_t piece) const {
  std::optional<size_t> overflow = findOverflow({piece, line.indent + kIndent});
  return !overflow || llvm::any_of(llvm::seq_inclusive(piece, *overflow), [&](size_t i) {
    return i > piece && rankOf(i).value_or(INT_MAX) <= rankOf(piece);
  });
}

/// Whether the first of the candidates is better than those within it.
bool LineBreaks::isGood(Line line, ArrayRef<size_t> candidates) const {
  size_t place = candidates.front(), around = outline.groupAround(place);
  const Piece &before = pieces[place - 1];
  const Group &group = outline.groups[around];
  if (before.is("in") || pieces[place].isAnyOf({"else", "let", "type", "effect"}) ||
      (before.role == Role::Opener && group.kind == Group::Body))
    return true;

  const size_t *braces = llvm::find_if(candidates.drop_front(), [&](size_t inner) {
    return pieces[inner - 1].is("{") && outline.groups[pieces[inner - 1].group].kind != Group::List;
  });
  const Group *inner =
      braces == candidates.end() ? nullptr : &outline.groups[pieces[*braces - 1].group];
  if (before.isAnyOf({"=", "=>", "else"}))
    return !(inner && inner->kind == Group::Body) && fitsOnNextLine(line, place);
  if (inner && group.kind != Group::Record) {
    size_t end = inner->last;
    while (end < group.last && pieces[end + 1].role == Role::Closer)
      ++end;
    // Braces that end the group can open up by themselves.
    if (end == group.last || pieces[end + 1].is("in"))
      return false;
  }
  if (before.role != Role::Opener || group.kind == Group::Record)
    return true;
  // A list's items line up after its opener, unless that leaves them too little room.
  constexpr int kLeastRoom = 40;
  std::optional<size_t> crowded = findOverflow({line.first, line.indent + kLeastRoom});
  bool hasComma = candidates.size() > 1 && pieces[candidates[1] - 1].role == Role::Comma &&
                  outline.groupAround(candidates[1]) == around;
  return (inner && inner->kind == Group::Body) || (crowded && *crowded < place) ||
         (!hasComma && !group.separators.empty() && fitsOnNextLine(line, place));
}

void LineBreaks::wrapBefore(size_t piece) {
  breakBefore(piece);
  const Group &group = outline.groups[outline.groupAround(piece)];
  if (group.kind == Group::Form && pieces[piece - 1].role != Role::Infix &&
      pieces[group.first].is("if"))
    for (size_t separator : group.separators)
      breakBefore(separator);
  if (!group.hasBrackets() || piece != group.first + 1)
    return;
  // Fields and clauses get a line each, as do items among which is a body. Others fill their lines.
  bool isLiteral = group.kind == Group::Body && pieces[group.first - 1].is(">");
  bool hasBody = llvm::any_of(group.separators, [&](size_t comma) {
    return outline.groups[pieces[comma - 1].group].kind == Group::Body;
  });
  if (group.kind == Group::List ? hasBody : !isLiteral)
    for (size_t comma : group.separators)
      breakBefore(comma + 1);
}

void LineBreaks::fitLine(size_t first, int indent) {
  Line line{first, indent};
  while (std::optional<size_t> overflow = findOverflow(line)) {
    SmallVector<size_t> all = candidatesUpTo(line, *overflow);
    if (all.empty())
      return;
    ArrayRef<size_t> candidates = all;
    while (candidates.size() > 1 && !isGood(line, candidates))
      candidates = candidates.drop_front();
    wrapBefore(candidates.front());
  }
}

} // namespace kina::format
