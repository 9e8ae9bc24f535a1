#include "base/Cores.h"
#include "base/Launch.h"
#include "cli/Commands.h"
#include "cli/Crash.h"
#include "cli/Help.h"
#include "cli/Process.h"
#include "cli/Progress.h"
#include "support/StoredTypes.h"
#include "support/TensorFiles.h"

using namespace kina;
using namespace kina::cli;

/// Carries out one of the commands that take a program.
static llvm::Error withFlags(Command command, llvm::Error (*execute)(const Flags &),
                             ArrayRef<StringRef> arguments) {
  llvm::Expected<Flags> flags = parseFlags(command, arguments);
  if (!flags)
    return flags.takeError();
  flags->settings.threads = flags->threads > 0 ? flags->threads : rt::availableCores();
  flags->settings.onPhase = [](const char *phase) { showProgress(Twine("compiling: ") + phase); };
  if (!flags->settings.observesCompiler())
    enableProgress();
  CompileOptions &options = flags->options;
  llvm::Expected<std::vector<std::string>> listed = listCheckpoint(flags->parameterPaths);
  if (!listed)
    return listed.takeError();
  llvm::append_range(options.constantNames, *listed);
  options.storedTypes.merge(storedTypesIn(flags->parameterPaths));
  flags->settings.checkedParameters = flags->parameterPaths;
  // A library has every public function, unless a flag is about the arguments of one.
  options.allowManyEntries = (command == Command::Compile || command == Command::Check) &&
                             options.constants.empty() && options.constantNames.empty() &&
                             options.gradients.empty();
  return execute(*flags);
}

static llvm::Error execute(StringRef command, ArrayRef<StringRef> arguments) {
  if (command == "run")
    return withFlags(Command::Run, run, arguments);
  if (command == "bench")
    return withFlags(Command::Bench, bench, arguments);
  if (command == "compile")
    return withFlags(Command::Compile, compile, arguments);
  if (command == "check")
    return withFlags(Command::Check, check, arguments);
  if (command == "fmt")
    return fmt(arguments);
  if (command == "lsp")
    return serveEditor(arguments);
  return command == "devices" ? devices(arguments) : opt(arguments);
}

static bool isHelpFlag(StringRef word) {
  return word == "--help" || word == "-help" || word == "-h";
}

static int print(const std::string &text) {
  fputs(text.c_str(), stdout);
  return report(llvm::Error::success(), "");
}

int main(int argc, char **argv) {
  prepareProcess();
  installCrashHandlers();
  rt::widenDefaultBinding();
  if (argc < 2) {
    fputs(overview().c_str(), stderr);
    return kUsageError;
  }
  StringRef command = argv[1];
  SmallVector<StringRef> arguments(argv + 2, argv + argc);
  if (command.ltrim('-') == "version")
    return print("kina " KINA_VERSION "\n");
  bool wantsHelp = command == "help" || isHelpFlag(command);
  if (wantsHelp && arguments.empty())
    return print(overview());
  if (wantsHelp)
    command = arguments.front();
  if (!isCommand(command))
    return report(llvm::make_error<UsageError>("unknown command '" + command + "'"), "");
  if (wantsHelp || llvm::any_of(arguments, isHelpFlag))
    return print(helpOf(command));
  return report(execute(command, arguments), command);
}
