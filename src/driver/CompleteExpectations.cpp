#include "driver/CompleteExpectations.h"

#include "core/Expectations.h"
#include "kina/expectations.h"

#include <set>

namespace kina {

static std::string unread(StringRef pattern) {
  return (Twine(rt::expects::kUnread) + "\t" + pattern + "\n").str();
}

void completeExpectations(ModuleOp module, ArrayRef<std::string> ignoredTensors) {
  for (const std::string &pattern : ignoredTensors)
    addExpectations(module, unread(pattern));
  SmallVector<LoadOp> loads;
  llvm::StringMap<std::set<StringRef>> taken;
  module.walk([&](LoadOp load) {
    if (!load.getPath().ends_with(".gguf"))
      return;
    loads.push_back(load);
    for (StringRef name : load.getNames().getAsValueRange<StringAttr>())
      taken[load.getPath()].insert(name);
  });
  for (LoadOp load : loads) {
    std::set<StringRef> others = taken[load.getPath()];
    for (StringRef name : load.getNames().getAsValueRange<StringAttr>())
      others.erase(name);
    std::string lines = expectationsOf(module);
    for (StringRef name : others)
      lines += unread(name);
    addExpectations(load, lines);
  }
}

} // namespace kina
