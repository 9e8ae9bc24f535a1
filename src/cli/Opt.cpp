// `kina opt`.
#include "cli/Commands.h"
#include "driver/OpLists.h"
#include "driver/Upgrade.h"
#include "support/OutputFiles.h"
#include "support/Source.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/WithColor.h"

// Declared here because upstream's header for them takes longer to compile than the rest of the
// command together.
namespace mlir {
std::unique_ptr<Pass> createConvertElementwiseToLinalgPass();
std::unique_ptr<Pass> createLinalgElementwiseOpFusionPass();
std::unique_ptr<Pass> createLinalgFoldUnitExtentDimsPass();
std::unique_ptr<Pass> createLinalgInlineScalarOperandsPass();
std::unique_ptr<Pass> createLinalgSpecializeGenericOpsPass();
} // namespace mlir

namespace kina::cli {

/// As for mlir-opt, an empty input is an empty module.
static llvm::Expected<SourceBuffer> readInput(StringRef path, const MlirOptMainConfig &config) {
  if (config.shouldShowDialects() || config.shouldListPasses())
    return llvm::MemoryBuffer::getMemBuffer("");
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (file && (*file)->getBufferSize() == 0)
    return std::move(*file);
  return decodeSource(path, std::move(file));
}

/// As upstream does it, but old spellings are upgraded first.
static llvm::Error runOnFile(StringRef inputPath, const std::string &outputPath,
                             DialectRegistry &registry) {
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  SourceBuffer input;
  if (llvm::Error error = readInput(inputPath, config).moveInto(input))
    return error;
  if (llvm::Error error = upgradeMlir(std::move(input)).moveInto(input))
    return error;
  config.verifyOnParsing(false).setPassPipelineSetupFn([asked = config](PassManager &passes) {
    fileInMlirReader = {}; // Upstream sets up the passes once it has read the input.
    LogicalResult status = asked.setupPassPipeline(passes);
    prependScreen(passes);
    return status;
  });
  std::string text;
  llvm::raw_string_ostream buffer(text);
  raw_ostream *out = &buffer;
  if (outputPath == "-")
    out = &llvm::outs();
  std::string name = input->getBufferIdentifier().str();
  uint64_t printedBefore = llvm::errs().tell();
  fileInMlirReader = name;
  LogicalResult status = MlirOptMain(*out, std::move(input), registry, config);
  fileInMlirReader = {};
  if (failed(status)) {
    bool isExplained = llvm::errs().tell() != printedBefore;
    return llvm::make_error<Diagnosed>(
        isExplained ? "" : name + ": error: " + kUnexplainedParseError.str() + "\n");
  }
  return outputPath == "-" ? llvm::Error::success() : replaceFiles(NewFile(outputPath, text));
}

llvm::Error opt(ArrayRef<StringRef> arguments) {
  llvm::WithColor::setAutoDetectFunction([](const raw_ostream &) { return usesColour(); });
  registerTransformsPasses();
  for (auto *create : {createConvertElementwiseToLinalgPass, createLinalgElementwiseOpFusionPass,
                       createLinalgFoldUnitExtentDimsPass, createLinalgInlineScalarOperandsPass,
                       createLinalgSpecializeGenericOpsPass})
    registerPass(create);
  registerAllPasses();
  DialectRegistry registry;
  registerAllDialects(registry);

  // Parsed here, because upstream would end the program with its own exit status.
  namespace cl = llvm::cl;
  cl::opt<std::string> input(cl::Positional, cl::desc("<input file>"), cl::init("-"));
  cl::opt<std::string> output("o", cl::desc("Output file"), cl::value_desc("file"), cl::init("-"));
  cl::opt<bool> listsTorchOps("list-torch-ops", cl::desc("Print the Torch ops that Kina reads"));
  cl::opt<bool> listsOnnxOps("list-onnx-ops", cl::desc("Print the ONNX ops that Kina reads"));
  std::string overview = registerCLIOptions("mlir-opt with Kina's dialects and passes\n", registry);
  std::vector<std::string> words(arguments.begin(), arguments.end());
  SmallVector<const char *> argv = {"kina opt"};
  for (const std::string &word : words)
    argv.push_back(word.c_str());
  if (!cl::ParseCommandLineOptions(int(argv.size()), argv.data(), overview, &llvm::errs()))
    return llvm::make_error<UsageError>("the flags were not understood");
  if (!listsTorchOps && !listsOnnxOps)
    return runOnFile(input, output, registry);
  (listsTorchOps ? listTorchOps : listOnnxOps)(llvm::outs());
  return llvm::Error::success();
}

} // namespace kina::cli
