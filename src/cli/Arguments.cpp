#include "cli/Arguments.h"

#include "cli/Messages.h"
#include "cli/Values.h"
#include "support/Diagnostics.h"
#include "support/Source.h"
#include "support/TensorFiles.h"
#include "support/TensorText.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

namespace kina::cli {

using llvm::Error;
using llvm::Expected;

static std::string nameArgument(const Program &program, size_t position) {
  std::string number = std::to_string(position), name = program.signature.arguments[position].name;
  return "argument " + number + (name == number ? "" : " (" + name + ")") + " of @" +
         program.signature.name;
}

/// Checks a value against its argument, and gives it the signedness that the signature has.
static Error bindArgument(const Program &program, size_t position, Expected<Tensor> value,
                          StringRef file, Tensor &argument) {
  const TensorSpec &declared = program.signature.arguments[position].type;
  if (!value)
    return program.error(nameArgument(program, position) + ": " + toString(value.takeError()));
  if (!fits(value->type(), program.signature.arguments[position], file))
    return wrongType(program, nameArgument(program, position), declared, value->type(), file);
  argument = value->viewAs({declared.element, value->type().sizes});
  return Error::success();
}

/// Binds the arguments that `--parameters` has, and returns the positions of the others.
static Expected<SmallVector<size_t>> bindParameters(const Program &program, const Flags &flags,
                                                    MutableArrayRef<Tensor> arguments) {
  llvm::StringSet<> available(llvm::from_range, flags.options.constantNames);
  SmallVector<size_t> supplied, others;
  std::vector<std::string> names;
  SmallVector<WantedElement> wanted;
  for (auto [position, argument] : llvm::enumerate(program.signature.arguments)) {
    std::string name = available.contains(argument.name) ? argument.name : std::to_string(position);
    (available.contains(name) ? supplied : others).push_back(position);
    if (available.contains(name)) {
      names.push_back(name);
      wanted.push_back({argument.type.element, argument.isSignless});
    }
  }
  if (flags.parameterPaths.empty())
    return others;
  std::string files = llvm::join(flags.parameterPaths, "', '");
  if (supplied.empty())
    return program.error("no tensor in '" + files +
                         "' has the name or the index of an argument of @" +
                         program.signature.name);
  if (Error error = checkPositions(flags.options.constantNames, names))
    return program.error(toString(std::move(error)));
  // Compiling checks this too, but a library may come from a file or from the cache.
  if (const kina_library *library = program.library ? &program.library->interface() : nullptr)
    if (Error error = checkExpectations(
            flags.parameterPaths, KINA_CHECKS_MODEL(library) ? library->expectations : nullptr,
            program.signature.arguments))
      return program.error(toString(std::move(error)));
  Expected<std::vector<Tensor>> values =
      readCheckpoint(flags.parameterPaths, names, wanted, Residence::Mapped);
  if (!values)
    return values.takeError();
  for (auto [position, value] : llvm::zip_equal(supplied, *values))
    if (Error error = bindArgument(program, position, value, files, arguments[position]))
      return error;
  return others;
}

/// Binds the state that starts as zeros, which leaves `open`.
static Error bindZeros(const Program &program, SmallVector<size_t> &open,
                       MutableArrayRef<Tensor> arguments) {
  auto isZeroed = [&](size_t position) -> bool {
    if (!program.library)
      return program.signature.arguments[position].isState && isKinaSource(*program.source);
    return program.library->interface().entries[program.entry].arguments[position].flags &
           KINA_PARAMETER_ZEROED;
  };
  for (size_t position : llvm::make_filter_range(open, isZeroed)) {
    std::optional<Tensor> zeros = Tensor::allocate(program.signature.arguments[position].type);
    if (!zeros)
      return program.error("not enough memory for " + nameArgument(program, position));
    memset(zeros->data(), 0, zeros->byteSize());
    arguments[position] = *zeros;
  }
  llvm::erase_if(open, isZeroed);
  return Error::success();
}

/// Binds the inputs that are given by name, and then the source's own weights. Those leave `open`.
/// Gives the other inputs.
static Expected<SmallVector<StringRef>> bindNamed(Program &program, const Flags &flags,
                                                  SmallVector<size_t> &open,
                                                  MutableArrayRef<Tensor> arguments) {
  ArrayRef<Parameter> declared = program.signature.arguments;
  SmallVector<StringRef> unnamed;
  for (StringRef text : flags.inputs) {
    std::optional<size_t> position = consumeName(text, declared);
    if (!position) {
      unnamed.push_back(text);
      continue;
    }
    if (!llvm::is_contained(open, *position))
      return program.error(nameArgument(program, *position) + " is given twice");
    llvm::erase(open, *position);
    if (Error error = bindArgument(program, *position, parseValue(text, declared[*position]),
                                   typedFileOf(text), arguments[*position]))
      return error;
  }
  // They are the last arguments.
  size_t first = declared.size() - program.weights.values.size();
  std::vector<Tensor> weights = std::move(program.weights.values);
  for (; !open.empty() && open.back() >= first; open.pop_back())
    arguments[open.back()] = weights[open.back() - first];
  return unnamed;
}

static std::string listNames(const Program &program, ArrayRef<size_t> positions) {
  constexpr size_t kMostNames = 12;
  auto names = llvm::map_to_vector(positions.take_front(kMostNames), [&](size_t position) {
    return "'" + program.signature.arguments[position].name + "'";
  });
  if (positions.size() > kMostNames)
    names.push_back("and " + std::to_string(positions.size() - kMostNames) + " more");
  return llvm::join(names, ", ");
}

static Error wrongInputCount(const Program &program, const Flags &flags, ArrayRef<size_t> open,
                             size_t given) {
  std::string message = llvm::formatv("@{0} takes {1}{2}, but {3} {4} given",
                                      program.signature.name, counted(open.size(), "input"),
                                      flags.parameterPaths.empty() ? "" : " besides its parameters",
                                      given, given == 1 ? "was" : "were");
  if (given < open.size())
    message += "; " + nameArgument(program, open[given]) + " is " +
               spelling(program.signature.arguments[open[given]].type);
  // Any of them may be a weight that the checkpoint lacks.
  if (given < open.size() && open.size() > 1 && !flags.parameterPaths.empty())
    message += "; the parameters lack " + listNames(program, open);
  return program.error(message);
}

static Expected<std::vector<Tensor>> readArguments(Program &program, const Flags &flags) {
  std::vector<Tensor> arguments(program.signature.arguments.size());
  Expected<SmallVector<size_t>> open = bindParameters(program, flags, arguments);
  if (!open)
    return open.takeError();
  if (Error error = bindZeros(program, *open, arguments))
    return error;
  Expected<SmallVector<StringRef>> inputs = bindNamed(program, flags, *open, arguments);
  if (!inputs)
    return inputs.takeError();
  size_t given = inputs->size();
  if (given > open->size() || (given < open->size() && flags.command != Command::Bench))
    return wrongInputCount(program, flags, *open, given);

  for (auto [i, position] : llvm::enumerate(*open)) {
    const TensorSpec &type = program.signature.arguments[position].type;
    if (i >= given && llvm::is_contained(type.sizes, KINA_DYNAMIC))
      return program.error(nameArgument(program, position) + " is " + spelling(type) +
                           ", so it needs an --input to give its sizes");
    if (Error error =
            bindArgument(program, position,
                         i < given ? parseValue((*inputs)[i], program.signature.arguments[position])
                                   : randomTensor(type, position),
                         i < given ? typedFileOf((*inputs)[i]) : "", arguments[position]))
      return error;
  }
  if (given < open->size())
    warn("note: using seeded random values for " + counted(open->size() - given, "argument") +
         (flags.parameterPaths.empty()
              ? ""
              : ": " + listNames(program, ArrayRef(*open).drop_front(given))) +
         "\n");
  return arguments;
}

Error loadAndCall(const Flags &flags, CacheUse cacheUse, Caller caller) {
  Expected<Program> program = Program::load(flags, cacheUse);
  if (!program)
    return program.takeError();
  Expected<std::vector<Tensor>> arguments = readArguments(*program, flags);
  if (!arguments)
    return arguments.takeError();
  Expected<ResultHandler> handler = ResultHandler::create(*program, flags, *arguments);
  if (!handler)
    return handler.takeError();
  return caller(flags, *program, std::move(*arguments), *handler);
}

} // namespace kina::cli
