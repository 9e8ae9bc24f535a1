// The command line, parsed.
#pragma once

#include "cli/Messages.h"
#include "driver/Compilation.h"

namespace kina::cli {

enum class Command : uint8_t { Run, Bench, Compile, Check };
enum class Executor : uint8_t { Native, Reference };

struct Flags {
  Command command = Command::Run;
  std::string file;
  Executor executor = Executor::Native;
  CompileOptions options;
  CompilerSettings settings;
  /// 0: all that are allowed.
  int threads = 0;
  /// As in `kina_options`.
  int device = 0;

  std::vector<std::string> inputs;
  std::vector<std::string> parameterPaths;
  std::vector<std::string> outputs;
  std::vector<std::string> expectedOutputs;
  int64_t printedElementLimit = 1024;
  bool verify = false;
  bool json = false;
  std::string tracePath;

  std::optional<TextFormat> emit;
  bool emitsWeights = false;
  std::string outputPath;
  std::string libraryName;
};

/// `arguments` are those after the command's name.
llvm::Expected<Flags> parseFlags(Command command, ArrayRef<StringRef> arguments);

/// A line for each flag of the command.
std::string describeFlags(Command command);

} // namespace kina::cli
