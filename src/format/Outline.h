// A file as the formatter sees it: its tokens in order, with their comments, and how they nest.
#pragma once

#include "lang/syntax/Lexer.h"
#include "lang/syntax/Syntax.h"

namespace kina::format {

/// What a token does where it stands. `<` may open or compare, and `in` may be a field's name.
enum class Role {
  Word, ///< a name, a label or a literal
  Keyword,
  Opener,
  Closer,
  Comma, ///< or the `;` of a repeated type
  Infix,
  Prefix, ///< also `..`, and the `@` of a place
  Dot,
  Colon,
  SliceColon,
  Link, ///< `=`, `=>`, `->`, and the `!` of an effect row
  End,  ///< holds the comments after the last token
};

struct Comment {
  StringRef text;
  bool followsBlankLine;
};

/// A token.
struct Piece {
  StringRef text;
  Role role;
  /// Of an infix operator.
  int precedence = 0;
  /// The innermost group that it is in, opens or closes.
  size_t group = 0;
  bool followsSpace = false;
  bool startsLine = false;
  bool followsBlankLine = false;
  SmallVector<Comment, 0> commentsAbove;
  /// At the end of its line.
  StringRef commentAfter;

  bool is(StringRef spelling) const { return role != Role::Word && text == spelling; }
  bool isAnyOf(std::initializer_list<StringRef> spellings) const {
    return role != Role::Word && llvm::is_contained(spellings, text);
  }
  /// In characters.
  int width() const {
    return llvm::count_if(text, [](char byte) { return (byte & 0xc0) != 0x80; });
  }
};

/// Pieces `first` to `last`, inclusive.
struct Group {
  enum Kind {
    File,
    List,     ///< in `()`, `[]` or `<>`, or an effect row
    Record,   ///< `{a: 1}`
    Body,     ///< `{ a }`: of a function, a handler, an effect or a tensor literal
    Bindings, ///< a chain of `let`s and its result
    Form,     ///< `handle`, or `if` with any `else if`s
  };
  Kind kind;
  size_t parent, first, last;
  /// The commas, `in`s, `else`s or `with` that are its own.
  SmallVector<size_t, 2> separators;

  bool hasBrackets() const { return kind == List || kind == Record || kind == Body; }
};

struct Outline {
  std::vector<Piece> pieces;
  /// The file comes first, and each group before those in it.
  std::vector<Group> groups;

  /// The group that holds the gap before a piece.
  size_t groupAround(size_t piece) const {
    const Group &own = groups[pieces[piece].group];
    return own.first == piece ? own.parent : pieces[piece].group;
  }
};

/// The pieces have the line breaks of the source, and the spaces that they should have.
Outline outlineOf(StringRef source, ArrayRef<lang::Token> tokens, const lang::FunctionSyntax &file);

} // namespace kina::format
