#include "import/UpgradeText.h"

#include "import/tosa/OldSpelling.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/Regex.h"

namespace kina {

using llvm::StringRef;

namespace {

/// Copies a text with parts replaced, from left to right.
class Rewriter {
public:
  explicit Rewriter(StringRef text) : text(text), copiedTo(text.begin()) {}

  void replace(StringRef part, StringRef replacement) {
    if (part.begin() < copiedTo)
      return;
    output.append(copiedTo, part.begin());
    output.append(replacement);
    copiedTo = part.end();
  }
  void insertBefore(StringRef part, StringRef addition) { replace(part.take_front(0), addition); }

  std::optional<std::string> finish() {
    if (output.empty())
      return std::nullopt;
    output.append(copiedTo, text.end());
    return std::move(output);
  }

private:
  StringRef text;
  const char *copiedTo;
  std::string output;
};

/// `func @f() attributes {sym_visibility = "private"}` is now `func.func private @f()`.
void upgradeFunction(StringRef line, Rewriter &rewriter) {
  static const llvm::Regex visibility(R"re(sym_visibility *= *"([a-z]+)"( *,)?)re");
  rewriter.insertBefore(line, "func.");
  llvm::SmallVector<StringRef> match;
  if (!visibility.match(line, &match))
    return;
  rewriter.insertBefore(line.drop_front(strlen("func ")), (match[1] + " ").str());
  StringRef before = line.take_front(match[0].begin() - line.begin()).rtrim();
  bool dropsEarlierComma = match[2].empty() && before.ends_with(",");
  const char *begin = dropsEarlierComma ? before.end() - 1 : match[0].begin();
  rewriter.replace(StringRef(begin, match[0].end() - begin), "");
}

/// The element count of `"> : tensor<2x3xi1>`, or nothing for any other element type.
std::optional<uint64_t> booleanCount(StringRef suffix) {
  StringRef type = suffix.ltrim("\">: ");
  if (!type.consume_front("tensor<"))
    return std::nullopt;
  uint64_t count = 1, size = 0;
  while (!type.consumeInteger(10, size) && type.consume_front("x"))
    count = llvm::SaturatingMultiply(count, size);
  return type.starts_with("i1>") ? std::optional(count) : std::nullopt;
}

/// Newer MLIR writes a byte for each i1 of a blob, where 22 reads a bit.
void packBooleans(StringRef blob, Rewriter &rewriter) {
  StringRef digits = blob.take_front(blob.find('"'));
  std::optional<uint64_t> count = booleanCount(blob.drop_front(digits.size()));
  if (!count || *count < 2 || digits.size() / 2 != *count)
    return;
  std::string bits(llvm::divideCeil(*count, 8), '\0');
  for (uint64_t i = 0; i < *count; ++i)
    if (digits.substr(2 * i, 2) != "00")
      bits[i / 8] = static_cast<char>(bits[i / 8] | 1 << i % 8);
  rewriter.replace(digits, llvm::toHex(bits));
}

/// Takes `keyword(...)` from the front of `text`, and gives what the parentheses hold.
std::optional<StringRef> takeList(StringRef &text, StringRef keyword) {
  StringRef rest = text.ltrim();
  if (!rest.consume_front(keyword) || !rest.ltrim().starts_with("("))
    return std::nullopt;
  rest = rest.ltrim();
  int depth = 0;
  for (auto [i, letter] : llvm::enumerate(rest)) {
    depth += (letter == '(') - (letter == ')');
    if (depth == 0) {
      text = rest.drop_front(i + 1);
      return rest.slice(1, i);
    }
  }
  return std::nullopt;
}

/// The body of a linalg.map now has an argument for the output too. `text` follows the op's name.
void upgradeMap(StringRef text, Rewriter &rewriter) {
  static const llvm::Regex element(R"re(<([0-9?]+x)*([a-z]+<[^>]*>|[!a-zA-Z][a-zA-Z0-9_]*))re");
  StringRef inputs = takeList(text, "ins").value_or("");
  std::optional<StringRef> output = takeList(text, "outs");
  if (text.ltrim().starts_with("{"))
    text = text.split('}').second;
  std::optional<StringRef> arguments = takeList(text, "");
  llvm::SmallVector<StringRef> match;
  if (!output || !arguments || arguments->count('%') != inputs.count('%') ||
      !element.match(*output, &match))
    return;
  StringRef comma = arguments->contains('%') ? ", " : "";
  rewriter.insertBefore(arguments->drop_front(arguments->size()),
                        (comma + "%unused.output: " + match[2]).str());
}

} // namespace

std::optional<std::string> upgradeText(StringRef text) {
  Rewriter rewriter(text);
  for (StringRef line : llvm::split(text, '\n')) {
    line = line.ltrim();
    if (line.starts_with("func ")) {
      upgradeFunction(line, rewriter);
    } else if (line.starts_with("%")) {
      StringRef op = line.split('=').second.ltrim();
      if (op.starts_with("constant ") && !op.starts_with("constant @"))
        rewriter.insertBefore(op, "arith.");
      else if (!op.empty() && beginsWithOldTosaOp(text.substr(op.begin() - text.begin())))
        rewriter.insertBefore(op.ltrim('"'), kOldTosaPrefix);
    }
    if (size_t at = line.find("linalg.map"); at != StringRef::npos)
      upgradeMap(text.substr(line.begin() - text.begin() + at + strlen("linalg.map")), rewriter);
    if (StringRef blob = line.split("dense<\"0x").second; !blob.empty())
      packBooleans(blob, rewriter);
  }
  return rewriter.finish();
}

} // namespace kina
