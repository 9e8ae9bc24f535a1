#include "cli/Values.h"

#include "cli/Process.h"
#include "cli/Progress.h"
#include "cli/Ranks.h"
#include "formats/TensorView.h"
#include "support/OutputFiles.h"
#include "support/TensorFiles.h"
#include "support/TensorText.h"

#include "llvm/ADT/StringSet.h"

namespace kina::cli {

using llvm::Error;
using llvm::Expected;

static std::string counted(size_t count, StringRef noun) {
  return llvm::formatv("{0} {1}{2}", count, noun, count == 1 ? "" : "s");
}

/// Most constants are read once, to be packed.
static Residence residenceOf(const Parameter &parameter) {
  return parameter.isConstant ? Residence::Mapped : Residence::Copied;
}

/// `parameter` supplies the element type where an npy file cannot, and the type of a bare number.
static Expected<Tensor> parseValue(StringRef text, const Parameter &parameter) {
  const TensorSpec &declared = parameter.type;
  if (text.consume_front("@"))
    return readNpy(text.str(), declared.element, residenceOf(parameter));
  if (!text.contains('=')) {
    if (declared.sizes.empty())
      return parseElements(declared, text);
    return llvm::createStringError("a value looks like " + spelling(declared) + "=... or @x.npy");
  }
  auto [typeText, contents] = text.split('=');
  Expected<TensorSpec> type = parseTensorSpec(typeText);
  if (!type)
    return type.takeError();
  if (!contents.consume_front("@"))
    return parseElements(*type, contents);
  return readNpyOrRaw(contents.str(), *type, residenceOf(parameter));
}

/// The file that has the last word on a value's type, if any.
static StringRef typedFileOf(StringRef value) { return value.consume_front("@") ? value : ""; }

/// Says that `subject` is not of the type of its value, which may have come from `file`.
static Error wrongType(const Program &program, const Twine &subject, const TensorSpec &declared,
                       const TensorSpec &given, StringRef file) {
  rt::Message remedy;
  if (!file.empty())
    rt::addConversion(remedy, given.element, declared.element);
  std::string source = file.empty() ? "the value given is " : "'" + file.str() + "' holds ";
  return program.error(subject + " is " + spelling(declared) + ", but " + source + spelling(given) +
                       remedy.text());
}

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

static Error checkResultCount(const Program &program, StringRef flag, size_t given) {
  size_t count = program.signature.results.size();
  if (given == 0 || given == count)
    return Error::success();
  return program.error("@" + program.signature.name + " has " + counted(count, "result") +
                       ", but " + flag + " was given " + counted(given, "time"));
}

Expected<ResultHandler> ResultHandler::create(Program &program, const Flags &flags,
                                              ArrayRef<Tensor> arguments) {
  if (Error error = checkResultCount(program, "--output", flags.outputs.size()))
    return error;
  if (Error error = checkResultCount(program, "--expected_output", flags.expectedOutputs.size()))
    return error;
  std::vector<std::string> paths;
  for (StringRef output : flags.outputs) {
    if (output.size() > 1 && output.consume_front("@"))
      paths.push_back(output.str());
    else if (!output.empty() && output != "-")
      return llvm::createStringError("--output takes @PATH, '-' or nothing, not '" + output + "'");
  }
  if (Error error = isFirstRank() ? checkWritable(paths) : Error::success())
    return error;

  ResultHandler handler(program, flags);
  for (auto [position, text] : llvm::enumerate(flags.expectedOutputs)) {
    if (!isFirstRank())
      break;
    const Parameter &result = program.signature.results[position];
    Expected<Tensor> value = parseValue(text, result);
    if (!value)
      return program.error("expected output " + Twine(position) + ": " +
                           toString(value.takeError()));
    if (StringRef file = typedFileOf(text);
        !file.empty() && !conformsTo(value->type(), result.type))
      return wrongType(program, "result " + Twine(position) + " of @" + program.signature.name,
                       result.type, value->type(), file);
    handler.expected.push_back(*value);
  }
  if (flags.verify && program.library) {
    showProgress("interpreting @" + program.signature.name + " for --verify");
    SilencedOutput silence;
    if (Error error = program.reference->interpret(arguments).moveInto(handler.reference))
      return error;
  }
  return handler;
}

Error ResultHandler::write(ArrayRef<Tensor> results) const {
  showProgress("writing the results");
  std::vector<NewFile> files;
  for (auto [output, result] : llvm::zip(flags->outputs, results))
    if (output.starts_with('@'))
      files.emplace_back(output.substr(1), result);
  if (Error error = replaceFiles(files))
    return error;
  if (flags->command != Command::Run)
    return Error::success();
  for (auto [position, result] : llvm::enumerate(results)) {
    StringRef output = flags->outputs.empty() ? StringRef("-") : flags->outputs[position];
    if (output == "-")
      puts(formatTensor(result, flags->printedElementLimit).c_str());
    else if (!output.empty())
      puts((spelling(result.type()) + "=" + output.str()).c_str());
  }
  return Error::success();
}

static Tolerance toleranceOfExpected(kina_element_type element) {
  return {element == KINA_F16 ? 1e-3 : element == KINA_BF16 ? 1e-2 : 1e-4, 1e-5};
}

/// The targets may add in different orders, so an element may be off by a small part of what the
/// tensor's elements typically are, however near zero it is itself.
static Tolerance toleranceOfReference(const Tensor &reference) {
  double relative = 1e-3;
  if (reference.element() == KINA_F64 || reference.element() == KINA_COMPLEX_F64)
    relative = 1e-9;
  else if (storageBits(reference.element()) <= 16)
    relative = reference.element() == KINA_F16    ? 1e-2
               : reference.element() == KINA_BF16 ? 5e-2
                                                  : 0.25;
  // The floor is for tensors that would be all zeros but for rounding.
  return {relative * std::max(typicalMagnitude(reference), 1e-2), relative};
}

Error ResultHandler::handle(ArrayRef<Tensor> results) const {
  if (Error error = isFirstRank() ? write(results) : Error::success())
    return error;

  Error errors = Error::success();
  auto compare = [&](size_t position, const Tensor &wanted, Tolerance tolerance, StringRef source) {
    if (std::optional<std::string> difference =
            findDifference(results[position], wanted, tolerance))
      errors = joinErrors(std::move(errors),
                          program->error("result " + Twine(position) + " differs from " + source +
                                         ": " + *difference));
  };
  for (auto [position, wanted] : llvm::enumerate(expected))
    compare(position, wanted, toleranceOfExpected(wanted.element()), "the expected output");
  for (auto [position, wanted] : llvm::enumerate(reference))
    compare(position, wanted, toleranceOfReference(wanted), "the reference interpreter's");
  return errors;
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
