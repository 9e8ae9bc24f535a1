#include "driver/CompleteExpectations.h"

#include "core/Entry.h"
#include "core/Expectations.h"
#include "kina/expectations.h"

#include <set>

namespace kina {

/// On an export's function: the names of its model's weights that it does not take, such as tied
/// ones.
constexpr llvm::StringLiteral kUnusedWeightsAttr = "kina.unused_weights";

static std::string unread(StringRef pattern) {
  return (Twine(rt::expects::kUnread) + "\t" + pattern + "\n").str();
}

/// A line for each, with a pattern that matches only that name.
static std::string unreadNames(const std::set<StringRef> &names) {
  std::string lines;
  for (StringRef name : names) {
    std::string pattern;
    for (char c : name) {
      if (StringRef("*?[\\").contains(c))
        pattern += '\\';
      pattern += c == '\t' || c == '\n' ? '?' : c;
    }
    lines += unread(pattern);
  }
  return lines;
}

static void insertAll(std::set<StringRef> &set, ArrayAttr names) {
  for (Attribute name : names)
    if (auto text = dyn_cast<StringAttr>(name))
      set.insert(text);
}

static void addAny(Operation *op, const std::string &lines) {
  if (!lines.empty())
    addExpectations(op, lines);
}

void completeExpectations(ModuleOp module, ArrayRef<std::string> ignoredTensors) {
  std::string ignored;
  for (const std::string &pattern : ignoredTensors)
    ignored += unread(pattern);
  addAny(module, ignored);

  SmallVector<LoadOp> loads;
  llvm::StringMap<std::set<StringRef>> named;
  module.walk([&](Operation *op) {
    if (auto save = dyn_cast<SaveOp>(op))
      insertAll(named[save.getPath()], save.getNames());
    if (auto load = dyn_cast<LoadOp>(op); load && !load.getPath().ends_with(".npy"))
      insertAll(named[load.getPath()], loads.emplace_back(load).getNames());
  });
  for (LoadOp load : loads) {
    std::set<StringRef> others = named[load.getPath()];
    for (StringRef name : load.getNames().getAsValueRange<StringAttr>())
      others.erase(name);
    addAny(load, (load.getPath().ends_with(".gguf") ? expectationsOf(module) : ignored) +
                     unreadNames(others));
  }

  std::set<StringRef> unused;
  for (auto function : module.getOps<func::FuncOp>())
    if (auto names = dyn_cast_or_null<ArrayAttr>(function->removeAttr(kUnusedWeightsAttr)))
      insertAll(unused, names);
  addAny(module, unreadNames(unused));
}

void expectArgumentsOf(ModuleOp module, ArrayRef<func::FuncOp> others) {
  std::set<StringRef> names;
  for (func::FuncOp other : others) {
    for (BlockArgument argument : other.getArguments()) {
      if (auto name = other.getArgAttrOfType<StringAttr>(argument.getArgNumber(), kNameAttr))
        names.insert(name);
      else if (auto place = dyn_cast<NameLoc>(argument.getLoc()))
        names.insert(place.getName());
    }
  }
  addAny(module, unreadNames(names));
}

} // namespace kina
