#include "base/Cores.h"
#include "cli/Commands.h"
#include "cli/Crash.h"
#include "cli/Ranks.h"
#include "mpi/Launch.h"
#include "support/TensorFiles.h"

using namespace kina;
using namespace kina::cli;

namespace {

struct CommandInfo {
  const char *name;
  Command command;
  llvm::Error (*execute)(const Flags &);
  const char *summary;
};

constexpr CommandInfo kCommands[] = {
    {"run", Command::Run, run, "compile a program, run it and print its results"},
    {"bench", Command::Bench, bench, "time a program"},
    {"compile", Command::Compile, compile,
     "write a C library and its header, or the IR at some stage"},
    {"check", Command::Check, check, "check a program and print its entry points' types"},
};

void printUsage(FILE *stream) {
  fputs("usage: kina COMMAND FILE [flags]\n\n", stream);
  for (const CommandInfo &info : kCommands)
    fprintf(stream, "  %-8s %s\n", info.name, info.summary);
  fputs("  devices  list the Vulkan devices\n"
        "  opt      run passes on MLIR, as mlir-opt does\n\n"
        "FILE is a Kina program, MLIR text or bytecode, a compiled .so, or - for standard input.\n"
        "`kina COMMAND --help` lists a command's flags.\n",
        stream);
}

llvm::Error execute(const CommandInfo &info, ArrayRef<StringRef> arguments) {
  llvm::Expected<Flags> flags = parseFlags(info.command, arguments);
  if (!flags)
    return flags.takeError();
  if (flags->wantsHelp) {
    printf("usage: kina %s FILE [flags]\n%s\n\n%s", info.name, info.summary,
           describeFlags(info.command).c_str());
    return llvm::Error::success();
  }
  flags->settings.threads = flags->threads > 0 ? flags->threads : rt::availableCores();
  if (!flags->parametersPath.empty())
    if (llvm::Error error =
            listSafetensors(flags->parametersPath).moveInto(flags->options.constantNames))
      return error;
  if (llvm::Error error = info.execute(*flags))
    return error;
  if (fflush(stdout) != 0 || ferror(stdout))
    return llvm::createStringError("cannot write to standard output");
  return llvm::Error::success();
}

int report(llvm::Error error, StringRef command) {
  fflush(stdout);
  if (!error)
    return kSuccess;
  deferToFirstRank();
  int status = kSuccess;
  llvm::handleAllErrors(
      std::move(error),
      [&](const Diagnosed &diagnosed) {
        llvm::errs() << diagnosed.text << (diagnosed.isInternal ? kInternalErrorNote : "");
        status = diagnosed.isInternal ? kInternalError : kDiagnosedError;
      },
      [&](const UsageError &misuse) {
        llvm::errs() << "error: " << misuse.getMessage() << "\nsee `kina " << command
                     << " --help`\n";
        status = kUsageError;
      },
      [&](const llvm::ErrorInfoBase &other) {
        llvm::errs() << "error: " << other.message() << "\n";
        status = kDiagnosedError;
      });
  llvm::errs() << rankNote();
  return status;
}

} // namespace

int main(int argc, char **argv) {
  installCrashHandlers();
  rt::widenDefaultBinding();
  if (argc < 2) {
    printUsage(stderr);
    return kUsageError;
  }
  StringRef name = argv[1];
  if (name == "opt")
    return opt(argc - 1, argv + 1);
  if (name == "devices")
    return report(devices(SmallVector<StringRef>(argv + 2, argv + argc)), name);
  for (const CommandInfo &info : kCommands)
    if (name == info.name)
      return report(execute(info, SmallVector<StringRef>(argv + 2, argv + argc)), name);
  if (name.ltrim('-') == "help" || name == "-h") {
    printUsage(stdout);
    return kSuccess;
  }
  if (name.ltrim('-') == "version") {
    puts("kina " KINA_VERSION);
    return kSuccess;
  }
  llvm::errs() << "error: unknown command '" << name << "'\n";
  printUsage(stderr);
  return kUsageError;
}
