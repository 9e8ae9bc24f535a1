#include "formats/Expectations.h"

#include "formats/TensorNames.h"
#include "kina/expectations.h"

#include <fnmatch.h>

namespace kina::rt {
namespace {

struct Line {
  /// Reads the next line of `text`, if there is one.
  bool take(const char *&text) {
    if (!*text)
      return false;
    Span *const fields[] = {&kind, &name, &value};
    for (Span *field : fields) {
      *field = {text, strcspn(text, "\t\n")};
      text += field->size + (text[field->size] == '\t');
    }
    text += *text != '\0';
    return true;
  }
  bool isAboutKey() const { return kind == expects::kKey || kind == expects::kNeeded; }
  bool isText() const { return value.startsWith("\""); }
  Span text() const { return {value.data + 1, value.size - 1}; }
  double number() const { return __builtin_bit_cast(double, strtoull(value.data, nullptr, 16)); }

  Span kind, name, value;
};

bool areEqual(Span left, Span right) {
  return left.size == right.size && memcmp(left.data, right.data, left.size) == 0;
}

/// For `%.*s`. A file's strings may be of any length.
int shown(Span text) { return text.size < 200 ? int(text.size) : 200; }

bool agrees(const Gguf::Key &key, const Line &line) {
  if (line.value == "*")
    return true;
  if (line.isText())
    return key.kind == Gguf::Key::Text && areEqual(key.text, line.text());
  return key.kind == Gguf::Key::Single
             ? float(key.number) == float(line.number())
             : key.kind == Gguf::Key::Number && key.number == line.number();
}

void describe(const Gguf::Key &key, Message &error) {
  error.add("its key '%.*s' is ", shown(key.name), key.name.data);
  if (key.kind == Gguf::Key::Text)
    error.add("\"%.*s\"", shown(key.text), key.text.data);
  else if (key.kind == Gguf::Key::Array)
    error.add("an array");
  else
    error.add("%.*g", key.kind == Gguf::Key::Single ? 7 : 15, key.number);
}

bool refuse(const Line &line, Message &error) {
  error.add(", but the program is written for ");
  return line.isText() ? error.add("\"%.*s\"", shown(line.text()), line.text().data)
                       : error.add("%.15g", line.number());
}

bool checkLine(const Gguf &file, const Line &line, bool namesArchitecture, Message &error) {
  bool isThere = false;
  for (const Gguf::Key &key : file.keys()) {
    if (!areEqual(key.name, line.name))
      continue;
    isThere = true;
    if (!agrees(key, line)) {
      describe(key, error);
      return refuse(line, error);
    }
  }
  if (isThere || !namesArchitecture || line.kind != expects::kNeeded)
    return true;
  error.add("it leaves the key '%.*s' to its default", shown(line.name), line.name.data);
  return refuse(line, error);
}

bool isOfArchitecture(Span name, Span architecture) {
  return name.size > architecture.size && name.data[architecture.size] == '.' &&
         areEqual({name.data, architecture.size}, architecture);
}

bool mentions(const char *text, Span key) {
  for (Line line; line.take(text);)
    if (line.isAboutKey() && areEqual(line.name, key))
      return true;
  return false;
}

} // namespace

bool Expectations::checkKeys(const Gguf &file, Message &error) const {
  Span architecture;
  for (const Gguf::Key &key : file.keys())
    if (key.name == "general.architecture")
      architecture = key.text;
  bool expectsKeys = false;
  const char *rest = text;
  for (Line line; line.take(rest);) {
    expectsKeys |= line.isAboutKey();
    if (line.isAboutKey() && !checkLine(file, line, architecture.data, error))
      return false;
  }
  if (!expectsKeys || !architecture.data)
    return true;
  for (const Gguf::Key &key : file.keys()) {
    if (isOfArchitecture(key.name, architecture) && !mentions(text, key.name)) {
      describe(key, error);
      return error.add(", and the program takes no account of that key");
    }
  }
  return true;
}

bool Expectations::expectsAll() const {
  const char *rest = text;
  for (Line line; line.take(rest);)
    if (line.kind == expects::kWhole)
      return true;
  return false;
}

bool Expectations::excuses(const char *tensor) const {
  const char *rest = text;
  for (Line line; line.take(rest);) {
    if (line.kind != expects::kUnread)
      continue;
    Message pattern;
    pattern.add("%.*s", int(line.name.size), line.name.data);
    if (fnmatch(pattern.text(), tensor, 0) == 0)
      return true;
  }
  return false;
}

bool Expectations::checkUnread(const char *tensor, bool isInGguf, const char *const *taken,
                               size_t count, Message &error) const {
  bool isWhole = isInGguf || expectsAll();
  const char *relative = isWhole ? nullptr : findRelative(tensor, taken, count);
  if ((!isWhole && !relative) || excuses(tensor))
    return true;
  error.add("the program does not use its tensor '%s'", tensor);
  if (relative)
    error.add(", though it uses '%s'", relative);
  return error.add(", so it would compute another model; if that is meant, compile with "
                   "--ignore-tensors=PATTERN");
}

} // namespace kina::rt
