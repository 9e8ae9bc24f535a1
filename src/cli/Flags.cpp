#include "cli/Flags.h"

#include "support/StoredTypes.h"
#include "llvm/ADT/StringExtras.h"

namespace kina::cli {

namespace {

using llvm::Error;

Error misuse(const Twine &message) { return llvm::make_error<UsageError>(message); }

constexpr unsigned maskOf(Command command) { return 1U << unsigned(command); }
constexpr unsigned kRun = maskOf(Command::Run), kBench = maskOf(Command::Bench),
                   kCompile = maskOf(Command::Compile), kCalls = kRun | kBench,
                   kBuilds = kCalls | kCompile, kAll = kBuilds | maskOf(Command::Check);

struct Flag {
  llvm::StringLiteral name;
  /// Empty for a switch, which may still be given `=true` or `=false`.
  llvm::StringLiteral valueName;
  unsigned commands;
  /// Empty for another tool's spelling, which the help leaves out.
  llvm::StringLiteral help;
  Error (*apply)(Flags &flags, StringRef value);
};

template <typename T, typename U>
Error set(T &field, U value) {
  field = T(value);
  return Error::success();
}

Error add(std::vector<std::string> &list, StringRef value) {
  list.push_back(value.str());
  return Error::success();
}

template <typename T>
Error setNumber(T &field, StringRef value, int64_t least, int64_t most) {
  int64_t number = 0;
  if (value.getAsInteger(10, number) || number < least || number > most)
    return misuse("'" + value + "' is not a number from " + Twine(least) + " to " + Twine(most));
  return set(field, number);
}

/// Reads `0,3-7`.
Error addPositions(std::vector<unsigned> &positions, StringRef list) {
  constexpr unsigned kMostArguments = 1 << 20;
  for (StringRef item : llvm::split(list, ',')) {
    auto [firstText, lastText] = item.split('-');
    unsigned first = 0, last = 0;
    if (firstText.getAsInteger(10, first) ||
        (item.contains('-') ? lastText : firstText).getAsInteger(10, last) || last < first ||
        last > kMostArguments)
      return misuse("'" + list + "' is not a list of arguments such as 0,3-7");
    llvm::append_range(positions, llvm::seq_inclusive(first, last));
  }
  return Error::success();
}

Error addIgnoredTensors(Flags &flags, StringRef pattern) {
  if (pattern.find_first_of("\t\n") != StringRef::npos)
    return misuse("a pattern cannot have a tab or a newline");
  flags.options.ignoredTensors.push_back(pattern.str());
  return Error::success();
}

Error addStoredType(Flags &flags, StringRef text) {
  auto [name, type] = text.rsplit('=');
  if (type != "f16" && type != "bf16" && !blockFormatNamed(type))
    return misuse("'" + text + "' is not a name and a narrow type, such as w=bf16 or w=Q4_0");
  flags.options.storedTypes[name.str()] = type;
  return Error::success();
}

/// Reads positions, among which may be names.
Error addArguments(std::vector<std::string> &arguments, StringRef list) {
  for (StringRef item : llvm::split(list, ',')) {
    std::vector<unsigned> positions;
    if (item.find_first_not_of("0123456789-") != StringRef::npos)
      arguments.push_back(item.str());
    else if (Error error = addPositions(positions, item))
      return error;
    for (unsigned position : positions)
      arguments.push_back(std::to_string(position));
  }
  return Error::success();
}

/// Reads `batch=1,length=128`.
Error addDimensions(Flags &flags, StringRef list) {
  for (StringRef item : llvm::split(list, ',')) {
    auto [name, size] = item.rsplit('=');
    if (name.empty() || size.empty())
      return misuse("'" + item + "' is not a name and a size, such as batch_size=1");
    if (Error error = setNumber(flags.options.dimensions[name.str()], size, 0, INT32_MAX))
      return error;
  }
  return Error::success();
}

Error setTarget(Flags &flags, StringRef name) {
  flags.options.api = llvm::StringSwitch<std::optional<GpuApi>>(name)
                          .Cases({"vulkan", "vulkan-spirv"}, GpuApi::Vulkan)
                          .Case("cuda", GpuApi::Cuda)
                          .Default(std::nullopt);
  if (flags.options.api || name == "cpu" || name == "llvm-cpu")
    return set(flags.executor, Executor::Native);
  if (name == "ref" || name == "vmla" || name == "vmvx")
    return set(flags.executor, Executor::Reference);
  return misuse("unknown target '" + name + "': use cpu, cuda, vulkan or ref");
}

Error setPrecision(Flags &flags, StringRef name) {
  auto precision = llvm::StringSwitch<std::optional<Precision>>(name)
                       .Case("exact", Precision::Exact)
                       .Case("tf32", Precision::Tf32)
                       .Case("bf16", Precision::Bf16)
                       .Case("int8", Precision::Int8)
                       .Default(std::nullopt);
  if (precision)
    return set(flags.options.precision, *precision);
  return misuse("unknown precision '" + name + "': use exact, tf32, bf16 or int8");
}

Error setQuantization(Flags &flags, StringRef name) {
  if (name != "int8" && name != "int4")
    return misuse("unknown type '" + name + "' for --quantize: use int8 or int4");
  return set(flags.options.quantization, name == "int8" ? Quantization::Int8 : Quantization::Int4);
}

Error setEmit(Flags &flags, StringRef name) {
  flags.emit = llvm::StringSwitch<std::optional<TextFormat>>(name)
                   .Case("core", TextFormat::Core)
                   .Case("optimized", TextFormat::Optimized)
                   .Case("tosa", TextFormat::Tosa)
                   .Case("llvm", TextFormat::LlvmIr)
                   .Case("asm", TextFormat::Assembly)
                   .Case("spirv", TextFormat::SpirV)
                   .Case("ptx", TextFormat::Ptx)
                   .Default(std::nullopt);
  flags.emitsWeights = name == "weights";
  if (flags.emit || flags.emitsWeights)
    return Error::success();
  return misuse("unknown format '" + name +
                "': use core, optimized, tosa, llvm, asm, spirv, ptx or weights");
}

Error setDevice(Flags &flags, StringRef number) {
  constexpr int kMostDevices = 1024;
  Error error = setNumber(flags.device, number, 0, kMostDevices - 1);
  ++flags.device;
  return error;
}

Error setTrace(Flags &flags, StringRef path) {
  if (path.empty())
    return misuse("it needs the name of a file");
  flags.options.profile = true;
  return set(flags.tracePath, path);
}

constexpr int kMostThreads = 1024;

constexpr Flag kFlags[] = {
    {"function", "NAME", kAll, "the entry point; default: main, else the only public function",
     [](Flags &f, StringRef v) { return set(f.options.function, v); }},
    {"input", "VALUE", kCalls, "once per argument: '2x2xf32=[1 2][3 4]', 4xi8=@x.bin or @x.npy",
     [](Flags &f, StringRef v) { return add(f.inputs, v); }},
    {"parameters", "PATH", kBuilds,
     "constants by name: safetensors, GGUF, npz, an index or a folder",
     [](Flags &f, StringRef v) { return v.empty() ? Error::success() : add(f.parameterPaths, v); }},
    {"ignore-tensors", "PATTERN", kBuilds,
     "tensors of a checkpoint that may go unused, such as 'blk.*'", addIgnoredTensors},
    {"constant", "LIST", kBuilds, "arguments that keep their values between calls, such as 0,3-7",
     [](Flags &f, StringRef v) { return addPositions(f.options.constants, v); }},
    {"constant-name", "NAME", kCompile, "the same for the argument of this name, if there is one",
     [](Flags &f, StringRef v) { return add(f.options.constantNames, v); }},
    {"stored-as", "NAME=TYPE", kCompile,
     "that constant will be given as f16, bf16, Q4_0 or the like", addStoredType},
    {"grad", "LIST", kAll, "also return the gradients of the results' sum for these arguments",
     [](Flags &f, StringRef v) { return addArguments(f.options.gradients, v); }},
    {"dim", "NAME=N", kAll, "fix a named dimension of an ONNX model's inputs", addDimensions},
    {"grad-as-written", "", kAll, "differentiate text that has lost its model's gradient rules",
     [](Flags &f, StringRef v) { return set(f.options.differentiateAsWritten, v == "true"); }},
    {"output", "@PATH", kCalls, "once per result: .npy or raw bytes; '-' prints, empty discards",
     [](Flags &f, StringRef v) { return add(f.outputs, v); }},
    {"expected_output", "VALUE", kCalls, "once per result: fail unless the result is close to it",
     [](Flags &f, StringRef v) { return add(f.expectedOutputs, v); }},
    {"output_max_element_count", "N", kRun, "elements printed of each result; default: 1024",
     [](Flags &f, StringRef v) { return setNumber(f.printedElementLimit, v, 0, INT64_MAX); }},
    {"verify", "", kCalls, "also run the reference interpreter, and fail on a difference",
     [](Flags &f, StringRef v) { return set(f.verify, v == "true"); }},
    {"json", "", kBench, "print the measurements as one JSON object",
     [](Flags &f, StringRef v) { return set(f.json, v == "true"); }},
    {"profile", "", kBench | kCompile, "time each kernel",
     [](Flags &f, StringRef v) { return set(f.options.profile, v == "true"); }},
    {"trace", "FILE", kBench, "also write a timeline of kernels and threads, for Perfetto",
     setTrace},
    {"o", "PATH", kCompile, "the library (.so or .a, with a .h beside it) or text to write",
     [](Flags &f, StringRef v) { return set(f.outputPath, v); }},
    {"name", "NAME", kCompile, "how the header's C names begin; default: the library's file name",
     [](Flags &f, StringRef v) { return set(f.libraryName, v); }},
    {"emit", "FORMAT", kCompile,
     "write instead: core, optimized, tosa, llvm, asm, spirv, ptx, weights", setEmit},
    {"target", "NAME", kBuilds, "cpu (default), cuda, vulkan, or ref for the reference interpreter",
     setTarget},
    {"gpu", "NAME", kBuilds, "the kind of NVIDIA GPU: sm_80 (default) and newer, or sm_90a alone",
     [](Flags &f, StringRef v) { return set(f.options.gpu, v); }},
    {"precision", "NAME", kBuilds,
     "what products may round inputs to: exact (default), tf32, bf16, int8", setPrecision},
    {"quantize", "TYPE", kBuilds, "quantise large constant matrices: int8 or int4",
     setQuantization},
    {"device", "N", kCalls, "a GPU's number in `kina devices`; default: the best", setDevice},
    {"cpu", "NAMES", kBuilds, "processors, such as x86-64-v3,znver4; default: this machine",
     [](Flags &f, StringRef v) { return set(f.options.cpu, v); }},
    {"triple", "TRIPLE", kBuilds, "cross-compile, such as for aarch64-linux-gnu",
     [](Flags &f, StringRef v) { return set(f.options.triple, v); }},
    {"threads", "N", kBuilds, "default: the cores that affinity and the cgroup quota allow",
     [](Flags &f, StringRef v) { return setNumber(f.threads, v, 1, kMostThreads); }},
    {"no-memory-reuse", "", kBuilds, "give every value its own, poisoned memory",
     [](Flags &f, StringRef v) { return set(f.options.reuseMemory, v != "true"); }},
    {"explain", "", kBuilds, "list by source line what was fused, packed or left slow, and why",
     [](Flags &f, StringRef v) { return set(f.settings.explains, v == "true"); }},
    {"time-phases", "", kAll, "print the time of each phase of the compiler",
     [](Flags &f, StringRef v) { return set(f.settings.timePhases, v == "true"); }},
    {"time-passes", "", kAll, "print the time of each pass",
     [](Flags &f, StringRef v) { return set(f.settings.timePasses, v == "true"); }},
    {"verify-each", "", kAll, "check the IR after each pass",
     [](Flags &f, StringRef v) { return set(f.settings.verifyEachPass, v == "true"); }},
    {"print-ir-after-all", "", kAll, "print the IR after each pass that changes it",
     [](Flags &f, StringRef v) { return set(f.settings.printIrAfterEachPass, v == "true"); }},

    {"input-value", "VALUE", kCalls, "", [](Flags &f, StringRef v) { return add(f.inputs, v); }},
    {"iree-hal-target-backends", "NAME", kBuilds, "", setTarget},
    {"export-all", "", kBuilds, "",
     [](Flags &, StringRef v) {
       return v == "true" ? misuse("only -export-all=false is supported") : Error::success();
     }},
};

bool takes(Command command, const Flag &flag) { return (flag.commands & maskOf(command)) != 0; }

Error unknownFlag(Command command, StringRef name) {
  std::string message = "unknown flag '--" + name.str() + "'";
  for (const Flag &flag : kFlags) {
    if (flag.name == name)
      return misuse("--" + name + " does not apply to this command");
    if (takes(command, flag) && name.size() > 3 && name.edit_distance(flag.name) <= 2)
      return misuse(message + "; did you mean --" + flag.name + "?");
  }
  return misuse(message);
}

/// Applies the flag that `arguments` begin with, and drops it and its value from them.
Error takeFlag(Flags &flags, ArrayRef<StringRef> &arguments) {
  StringRef argument = arguments.consume_front().drop_front();
  argument.consume_front("-");
  StringRef name = argument.split('=').first, value = argument.split('=').second;
  const Flag *flag = llvm::find_if(kFlags, [&](const Flag &flag) { return flag.name == name; });
  if (flag == std::end(kFlags) || !takes(flags.command, *flag))
    return unknownFlag(flags.command, name);
  if (flag->valueName.empty()) {
    value = argument.contains('=') ? value : "true";
    if (value != "true" && value != "false")
      return misuse("--" + name + " takes no value but true or false");
  } else if (!argument.contains('=')) {
    if (arguments.empty())
      return misuse("--" + name + " needs a value");
    value = arguments.consume_front();
  }
  return llvm::handleErrors(flag->apply(flags, value), [&](const UsageError &error) {
    return misuse("--" + name + ": " + error.getMessage());
  });
}

} // namespace

llvm::Expected<Flags> parseFlags(Command command, ArrayRef<StringRef> arguments) {
  Flags flags{command};
  while (!arguments.empty()) {
    if (arguments.front().size() > 1 && arguments.front().starts_with("-")) {
      if (Error error = takeFlag(flags, arguments))
        return error;
    } else if (flags.file.empty()) {
      flags.file = arguments.consume_front();
    } else {
      return misuse("unexpected argument '" + arguments.front() + "' after '" + flags.file + "'");
    }
  }
  if (flags.file.empty())
    return misuse("no file was given");
  return flags;
}

std::string describeFlags(Command command) {
  std::string text;
  for (const Flag &flag : kFlags) {
    if (!takes(command, flag) || flag.help.empty())
      continue;
    bool isLetter = flag.name.size() == 1;
    std::string usage = (isLetter ? "-" : "--") + flag.name.str();
    if (!flag.valueName.empty())
      usage += (isLetter ? " " : "=") + flag.valueName.str();
    text += llvm::formatv("  {0,-29} {1}\n", usage, flag.help);
  }
  return text;
}

} // namespace kina::cli
