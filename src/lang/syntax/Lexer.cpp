#include "lang/syntax/Lexer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/JSON.h"

namespace kina::lang {
namespace {

constexpr StringRef kPairs[] = {"->", "=>", "==", "!=", "<=", ">=", "&&", "||", ".."};
constexpr StringRef kSingles = "()[]{}<>,:;.=+-*/%@!";
constexpr StringRef kEscapes = "nt\"\\", kEscaped = "\n\t\"\\";

bool isNameCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

class Lexer {
public:
  Lexer(Span source, Reporter &reporter) : rest(source), reporter(reporter) {}

  std::vector<Token> run() {
    // The end is reported just after the last token rather than on a blank line.
    Span end = rest.take_front(0);
    while (skipBlanks(), !rest.empty()) {
      tokens.push_back(next());
      end = rest.take_front(0);
    }
    tokens.push_back({Token::End, end});
    return std::move(tokens);
  }

private:
  void skipBlanks() {
    while ((rest = rest.ltrim()).starts_with("//"))
      rest = rest.drop_until([](char c) { return c == '\n'; });
  }

  char at(size_t offset) const { return offset < rest.size() ? rest[offset] : '\0'; }

  size_t skip(size_t offset, bool (*matches)(char)) const {
    while (matches(at(offset)))
      ++offset;
    return offset;
  }

  Token take(Token::Kind kind, size_t length) {
    Token token{kind, rest.take_front(length)};
    rest = rest.substr(length);
    return token;
  }

  Token invalid(size_t length, const Twine &why) {
    reporter.error(rest.take_front(length), why);
    return take(Token::Invalid, length);
  }

  Token next() {
    if (llvm::isDigit(at(0)))
      return number();
    if (at(0) == '"')
      return string();
    if (size_t length = skip(0, isNameCharacter)) {
      bool isKeyword = llvm::is_contained(kKeywords, rest.take_front(length));
      return take(isKeyword ? Token::Keyword : Token::Name, length);
    }
    if (llvm::is_contained(kPairs, rest.take_front(2)))
      return take(Token::Symbol, 2);
    if (kSingles.contains(at(0)))
      return take(Token::Symbol, 1);
    if (llvm::isPrint(at(0)))
      return invalid(1, "unexpected character " + quoted(rest.take_front(1)));
    if (llvm::isASCII(at(0)))
      return invalid(1, "unexpected control character 0x" + llvm::toHex(rest.take_front(1)));
    size_t length = skip(1, [](char c) { return !llvm::isASCII(c); });
    return invalid(length, "outside strings and comments, Kina is written in ASCII");
  }

  Token number() {
    size_t digits = skip(0, llvm::isDigit), length = digits;
    // `t.0.1` selects twice.
    if (!tokens.empty() && tokens.back().is("."))
      return take(Token::Integer, digits);
    if (at(length) == '.')
      length = skip(length + 1, llvm::isDigit);
    if (llvm::toLower(at(length)) == 'e') {
      size_t exponent = length + 1 + (at(length + 1) == '+' || at(length + 1) == '-');
      if (llvm::isDigit(at(exponent)))
        length = skip(exponent, llvm::isDigit);
    }
    if (size_t end = skip(length, isNameCharacter); end != length)
      return invalid(end, quoted(rest.take_front(end)) + " is not a number");
    return take(length == digits ? Token::Integer : Token::Decimal, length);
  }

  Token string() {
    for (size_t length = 1;; ++length) {
      if (length >= rest.size() || at(length) == '\n')
        return invalid(length, "this string has no closing quote");
      if (at(length) == '"')
        return llvm::json::isUTF8(rest.take_front(length))
                   ? take(Token::String, length + 1)
                   : invalid(length + 1, "this string is not UTF-8; save the file as UTF-8");
      if (at(length) != '\\')
        continue;
      if (!kEscapes.contains(at(++length)))
        reporter.error(rest.substr(length - 1, 2), R"(the escapes are \n, \t, \" and \\)");
    }
  }

  StringRef rest;
  Reporter &reporter;
  std::vector<Token> tokens;
};

} // namespace

int precedenceOf(const Token &token) {
  if (token.kind != Token::Symbol)
    return 0;
  return llvm::StringSwitch<int>(token.text)
      .Case("||", 1)
      .Case("&&", 2)
      .Cases({"<", "<=", ">", ">=", "==", "!="}, kComparison)
      .Cases({"+", "-"}, kSum)
      .Cases({"*", "/", "%", "@"}, 5)
      .Default(0);
}

std::vector<Token> tokenize(Span source, Reporter &reporter) {
  return Lexer(source, reporter).run();
}

std::string unescape(StringRef token) {
  std::string text;
  for (size_t i = 1; i + 1 < token.size(); ++i) {
    size_t escape = token[i] == '\\' ? kEscapes.find(token[++i]) : StringRef::npos;
    text += escape == StringRef::npos ? token[i] : kEscaped[escape];
  }
  return text;
}

} // namespace kina::lang
