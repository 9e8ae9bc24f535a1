#include "driver/Entries.h"

#include "autodiff/Autodiff.h"
#include "core/Entry.h"
#include "driver/CompleteExpectations.h"
#include "support/TensorFiles.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

namespace kina {

llvm::Expected<size_t> chooseEntry(ArrayRef<std::string> names, StringRef wanted) {
  const auto *found = llvm::find(names, wanted.empty() ? "main" : wanted);
  if (found != names.end())
    return found - names.begin();
  if (wanted.empty() && names.size() == 1)
    return 0;
  std::string choices = names.empty() ? "there is no public function"
                                      : "--function may be one of: " + llvm::join(names, ", ");
  return llvm::createStringError("there is no function @" + (wanted.empty() ? "main" : wanted) +
                                 "; " + choices);
}

SmallVector<func::FuncOp> entriesOf(ModuleOp module) {
  SmallVector<func::FuncOp> entries;
  for (auto function : module.getOps<func::FuncOp>())
    if (function.isPublic() && !function.isExternal())
      entries.push_back(function);
  return entries;
}

LogicalResult selectEntries(ModuleOp module, const CompileOptions &options) {
  SmallVector<func::FuncOp> entries = entriesOf(module);
  if (options.allowManyEntries && options.function.empty() && !entries.empty())
    return success();
  auto chosen = module.lookupSymbol<func::FuncOp>(options.function);
  if (!chosen || chosen.isExternal()) {
    auto names = llvm::map_to_vector(entries, [](auto entry) { return entry.getName().str(); });
    llvm::Expected<size_t> position = chooseEntry(names, options.function);
    if (!position)
      return emitError(module.getLoc()) << toString(position.takeError());
    chosen = entries[*position];
  }
  for (func::FuncOp entry : entries)
    entry.setPrivate();
  chosen.setPublic();
  // Entries may share one checkpoint.
  llvm::erase(entries, chosen);
  expectArgumentsOf(module, entries);
  return success();
}

static LogicalResult checkPositions(func::FuncOp entry, StringRef flag,
                                    ArrayRef<unsigned> positions) {
  for (unsigned position : positions)
    if (position >= entry.getNumArguments())
      return emitError(entry.getLoc()) << flag << " names argument " << position << ", but @"
                                       << entry.getName() << " has " << entry.getNumArguments();
  return success();
}

LogicalResult markArguments(func::FuncOp entry, const CompileOptions &options) {
  if (failed(checkPositions(entry, "--constant", options.constants)))
    return failure();

  // Setting them one by one would copy the whole list each time.
  SmallVector<DictionaryAttr> all;
  entry.getAllArgAttrs(all);
  llvm::StringSet<> constantNames(llvm::from_range, options.constantNames);
  llvm::SmallDenseSet<unsigned> constants(llvm::from_range, options.constants);
  std::vector<std::string> used;
  for (auto [position, argument] : llvm::enumerate(entry.getArguments())) {
    NamedAttrList attributes(all[position]);
    if (auto named = dyn_cast<NameLoc>(argument.getLoc()); named && !attributes.get(kNameAttr))
      attributes.set(kNameAttr, named.getName());
    auto name = dyn_cast_or_null<StringAttr>(attributes.get(kNameAttr));
    std::string key = name && constantNames.contains(name) ? name.str() : std::to_string(position);
    if (constantNames.contains(key))
      used.push_back(key);
    if (constants.contains(position) || constantNames.contains(key)) {
      attributes.set(kConstantAttr, UnitAttr::get(entry.getContext()));
      if (!attributes.get(kStateAttr))
        attributes.erase(kDonatedAttr);
    }
    all[position] = attributes.getDictionary(entry.getContext());
  }
  entry.setAllArgAttrs(all);
  if (llvm::Error error = kina::checkPositions(options.constantNames, used))
    return emitError(entry.getLoc()) << toString(std::move(error));
  return success();
}

LogicalResult appendGradients(func::FuncOp entry, ArrayRef<std::string> arguments) {
  auto nameAt = [&](unsigned position) {
    auto name = entry.getArgAttrOfType<StringAttr>(position, kNameAttr);
    return name ? name.getValue() : StringRef();
  };
  auto isWeight = [&](unsigned position) {
    return entry.getArgAttr(position, kConstantAttr) &&
           isa<FloatType, ComplexType>(getElementTypeOrSelf(entry.getArgument(position)));
  };
  auto all = llvm::seq(entry.getNumArguments());
  SmallVector<unsigned> positions;
  bool areNamed = false;
  for (StringRef argument : arguments) {
    if (unsigned position = 0; !argument.getAsInteger(10, position)) {
      positions.push_back(position);
      continue;
    }
    auto named = llvm::filter_to_vector(
        all, [&](unsigned position) { return nameAt(position) == argument; });
    named = named.empty() && argument == "weights" ? llvm::filter_to_vector(all, isWeight) : named;
    if (named.empty())
      return emitError(entry.getLoc()) << "--grad names '" << argument << "', but @"
                                       << entry.getName() << " has no such argument";
    positions.append(named);
    areNamed = true;
  }
  unsigned next = entry.getNumResults();
  if (failed(checkPositions(entry, "--grad", positions)) ||
      failed(requestGradients(entry, positions)))
    return failure();
  for (auto [result, position] : llvm::enumerate(positions))
    if (areNamed && !nameAt(position).empty())
      entry.setResultAttr(next + result, kNameAttr,
                          StringAttr::get(entry.getContext(), "grad." + nameAt(position)));
  return success();
}

} // namespace kina
