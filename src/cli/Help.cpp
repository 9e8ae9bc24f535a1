#include "cli/Help.h"

#include "cli/Flags.h"

namespace kina::cli {
namespace {

struct Topic {
  StringRef name;
  StringRef operands;
  StringRef summary;
  /// For a command whose flags are Kina's own. The others list theirs in `flags`.
  std::optional<Command> command;
  StringRef flags;
  /// A test runs each line that begins with `$`, and compares any output that is shown.
  StringRef example;
};

constexpr StringRef kOptFlags =
    R"(  --PASS                        runs that pass, in the order given
  --list-passes                 print the passes; Kina's own begin with kina-
  --list-torch-ops              print the Torch ops that Kina reads
  -o PATH                       the file to write; default: standard output
  --split-input-file            take each part between lines of // ----- alone
  --verify-diagnostics          check the errors against expected-error comments
  --mlir-print-ir-after-all     print the IR after each pass
  --help-list                   print all the other flags, which are mlir-opt's
)";

constexpr StringRef kFmtFlags =
    R"(  PATH                          a file, a folder with .kina files in or below it, or -
  --check                       change nothing, and fail if a file is not formatted
)";

constexpr Topic kTopics[] = {
    {"run", " FILE [flags]", "compile a program, run it and print its results", Command::Run, "",
     R"(
  $ echo 'fn(x: tensor<F32, [3]>) { sum(x * x) }' > norm.kina
  $ kina run norm.kina --input='3xf32=1 2 3' --grad=0 --output=- --output=@slope.npy
  EXEC @main
  f32=14
  3xf32=@slope.npy
)"},
    {"bench", " FILE [flags]", "time a program", Command::Bench, "", R"(
  $ echo 'fn(x: tensor<F32, [64, 256]>, w: tensor<F32, [256, 256]>) { tanh(x @ w) }' > layer.kina
  $ kina bench layer.kina --constant=1 --profile
  $ kina bench layer.kina --constant=1 --trace=layer.json
)"},
    {"compile", " FILE -o PATH [flags]",
     "write a C library and its header, or the IR at some stage", Command::Compile, "", R"(
  $ echo 'fn(x: tensor<F32, [3]>) { sum(x * x) }' > norm.kina
  $ kina compile norm.kina -o norm.so
  $ grep -o 'norm_main' norm.h
  norm_main
  $ kina run norm.so --input=3xf32=2
  EXEC @main
  f32=12
)"},
    {"check", " FILE [flags]", "check a program and print its entry points' types", Command::Check,
     "", R"(
  $ echo 'fn(x: tensor<F32, [3]>) { sum(x * x) }' | kina check -
  @main: fn(x: tensor<F32, [3]>) -> F32
)"},
    {"fmt", " PATH... [--check]",
     "format Kina files in place, or standard input to standard output", std::nullopt, kFmtFlags,
     R"(
  $ echo 'fn(x:F32){x*x}//Squares.' | kina fmt -
  fn(x: F32) { x * x } //Squares.
)"},
    {"lsp", "", "serve an editor, by the Language Server Protocol on standard input and output",
     std::nullopt, "", R"(
  $ printf 'Content-Length: 44\r\n\r\n{"jsonrpc":"2.0","id":1,"method":"shutdown"}' | kina lsp
)"},
    {"devices", "", "list the GPUs, by the numbers that --device takes", std::nullopt, "",
     R"(
  $ kina devices
  $ echo 'fn(x: tensor<F32, [3]>) { x * x }' | kina run - --input=3xf32=2 --target=vulkan --device=0
  EXEC @main
  3xf32=4 4 4
)"},
    {"opt", " FILE --PASS... [flags]", "run passes on MLIR, as mlir-opt does", std::nullopt,
     kOptFlags, R"(
  $ echo 'fn(x: tensor<F32, [64]>) { sum(x * x) }' | kina compile - --emit=core -o norm.mlir
  $ kina opt norm.mlir --kina-optimize --kina-print-plan -o optimized.mlir
)"},
};

const Topic *findTopic(StringRef name) {
  return llvm::find_if(kTopics, [&](const Topic &topic) { return topic.name == name; });
}

} // namespace

std::string overview() {
  std::string text = "usage: kina COMMAND FILE [flags]\n\n";
  for (const Topic &topic : kTopics)
    text += llvm::formatv("  {0,-8} {1}\n", topic.name, topic.summary);
  return text + R"(
FILE is a Kina program, MLIR text or bytecode, a compiled .so, or - for standard input.
`kina COMMAND --help` gives a command's flags, and an example.

example:
  $ echo 'fn(x: F32) { x * x }' | kina run - --input=3
  EXEC @main
  f32=9
)";
}

bool isCommand(StringRef name) { return findTopic(name) != std::end(kTopics); }

std::string helpOf(StringRef command) {
  const Topic *topic = findTopic(command);
  std::string flags = topic->command ? describeFlags(*topic->command) : topic->flags.str();
  return llvm::formatv("usage: kina {0}{1}\n{2}\n\n{3}example:{4}", topic->name, topic->operands,
                       topic->summary, flags.empty() ? "" : flags + "\n", topic->example);
}

} // namespace kina::cli
