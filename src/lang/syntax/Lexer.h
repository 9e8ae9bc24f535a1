#pragma once

#include "lang/Report.h"

namespace kina::lang {

constexpr StringRef kKeywords[] = {"let",    "in",     "if",     "then",    "else", "fn",
                                   "type",   "effect", "handle", "handler", "with", "perform",
                                   "resume", "return", "import", "tensor",  "true", "false"};

struct Token {
  enum Kind { Name, Keyword, Integer, Decimal, String, Symbol, Invalid, End };
  Kind kind;
  Span text;

  /// Whether this is the keyword or symbol `spelling`.
  bool is(StringRef spelling) const {
    return (kind == Symbol || kind == Keyword) && text == spelling;
  }
};

constexpr int kComparison = 3, kSum = 4;

/// How tightly a binary operator binds, from 1; 0 for any other token.
int precedenceOf(const Token &token);

/// The last token is `End`. Each `Invalid` one has been reported.
std::vector<Token> tokenize(Span source, Reporter &reporter);

/// The characters that a string token stands for.
std::string unescape(StringRef token);

} // namespace kina::lang
