#include "cli/Arguments.h"

#include "cli/Messages.h"
#include "cli/Values.h"
#include "support/Diagnostics.h"
#include "support/TensorFiles.h"
#include "support/TensorText.h"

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
  if (!conformsTo(value->type(), declared))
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
  for (auto [position, argument] : llvm::enumerate(program.signature.arguments)) {
    std::string name = available.contains(argument.name) ? argument.name : std::to_string(position);
    (available.contains(name) ? supplied : others).push_back(position);
    if (available.contains(name))
      names.push_back(name);
  }
  if (flags.parametersPath.empty())
    return others;
  if (supplied.empty())
    return program.error("no tensor in '" + flags.parametersPath +
                         "' has the name or the index of an argument of @" +
                         program.signature.name);
  Expected<std::vector<Tensor>> values =
      readSafetensors(flags.parametersPath, names, Residence::Mapped);
  if (!values)
    return values.takeError();
  for (auto [position, value] : llvm::zip_equal(supplied, *values))
    if (Error error =
            bindArgument(program, position, value, flags.parametersPath, arguments[position]))
      return error;
  return others;
}

static Error wrongInputCount(const Program &program, const Flags &flags, ArrayRef<size_t> open) {
  size_t given = flags.inputs.size();
  std::string message = llvm::formatv("@{0} takes {1}{2}, but {3} {4} given",
                                      program.signature.name, counted(open.size(), "input"),
                                      flags.parametersPath.empty() ? "" : " besides its parameters",
                                      given, given == 1 ? "was" : "were");
  if (given < open.size())
    message += "; " + nameArgument(program, open[given]) + " is " +
               spelling(program.signature.arguments[open[given]].type);
  return program.error(message);
}

static Expected<std::vector<Tensor>> readArguments(const Program &program, const Flags &flags) {
  std::vector<Tensor> arguments(program.signature.arguments.size());
  Expected<SmallVector<size_t>> open = bindParameters(program, flags, arguments);
  if (!open)
    return open.takeError();
  size_t given = flags.inputs.size();
  if (given > open->size() || (given < open->size() && flags.command != Command::Bench))
    return wrongInputCount(program, flags, *open);

  for (auto [i, position] : llvm::enumerate(*open)) {
    const TensorSpec &type = program.signature.arguments[position].type;
    if (i >= given && llvm::is_contained(type.sizes, KINA_DYNAMIC))
      return program.error(nameArgument(program, position) + " is " + spelling(type) +
                           ", so it needs an --input to give its sizes");
    if (Error error = bindArgument(
            program, position,
            i < given ? parseValue(flags.inputs[i], program.signature.arguments[position])
                      : randomTensor(type, position),
            i < given ? typedFileOf(flags.inputs[i]) : "", arguments[position]))
      return error;
  }
  if (given < open->size())
    warn("note: using seeded random values for " + counted(open->size() - given, "argument") +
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
  return caller(flags, *program, *arguments, *handler);
}

} // namespace kina::cli
