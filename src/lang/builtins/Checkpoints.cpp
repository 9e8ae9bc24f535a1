// `expectCheckpoint`, by which a program says what model it is written for.

#include "core/Expectations.h"
#include "kina/expectations.h"
#include "lang/builtins/Builtins.h"

#include "llvm/ADT/StringExtras.h"

namespace kina::lang {
namespace {

/// As kina/expectations.h spells it, unless the term is no constant.
std::optional<std::string> spellValue(Ref term) {
  if (const auto *string = dyn_cast<String>(term))
    return string->text.find_first_of(StringRef("\t\n\0", 3).str()) == std::string::npos
               ? std::optional('"' + string->text)
               : std::nullopt;
  const auto *number = dyn_cast<NumberTerm>(term);
  std::optional<double> value = number ? number->decimal : std::nullopt;
  if (std::optional<int64_t> integer = constantOf(term))
    value = double(*integer);
  return value ? std::optional(llvm::utohexstr(std::bit_cast<uint64_t>(*value))) : std::nullopt;
}

LogicalResult addKeys(Elaborator &e, Argument keys, const std::string &name, std::string &lines) {
  const auto *group = dyn_cast<Group>(keys.term);
  if (group && group->isRecord) {
    for (auto [field, item] : llvm::zip_equal(group->names, group->items))
      if (failed(
              addKeys(e, {item, keys.span}, (name.empty() ? "" : name + ".") + field.str(), lines)))
        return failure();
    return success();
  }
  if (name.empty())
    return e.error(keys.span, "the keys must be a record, not " + describe(keys.term));
  std::optional<std::string> value = spellValue(keys.term), usual = value;
  if (group && group->items.empty())
    value = usual = "*";
  if (group && group->items.size() == 2)
    std::tie(value, usual) = std::pair(spellValue(group->items[0]), spellValue(group->items[1]));
  if (!value || !usual)
    return e.error(keys.span, "the key " + quoted(name) +
                                  " must be a constant, a line of text, a pair of those or `()`, "
                                  "not " +
                                  describe(keys.term));
  llvm::raw_string_ostream(lines) << (value == usual ? rt::expects::kKey : rt::expects::kNeeded)
                                  << '\t' << name << '\t' << *value << '\n';
  return success();
}

Ref expectCheckpoint(Elaborator &e, const Call &call) {
  std::string lines = std::string(rt::expects::kWhole) + "\n";
  if (failed(addKeys(e, call[0], "", lines)))
    return nullptr;
  // A function that nobody calls is only being checked.
  if (!e.assumesHandlers && !StringRef(expectationsOf(*e.module)).contains(lines))
    addExpectations(*e.module, lines);
  return e.tuple({});
}

} // namespace

void defineCheckpoints(Elaborator &e) { e.define("expectCheckpoint", 1, 1, expectCheckpoint); }

} // namespace kina::lang
