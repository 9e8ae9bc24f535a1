// `kina bench`.
#include "cli/Arguments.h"
#include "cli/Commands.h"
#include "cli/Process.h"
#include "cli/Progress.h"
#include "cli/Ranks.h"
#include "cli/Timeline.h"
#include "support/OutputFiles.h"
#include "support/TensorFiles.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/JSON.h"

#include <chrono>

namespace kina::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;
using Call = function_ref<llvm::Error()>;

/// Long enough to fault in memory, wake the workers and fill the caches.
constexpr Milliseconds kWarmUp{100};
constexpr Milliseconds kSampling{400};
constexpr size_t kFewestSamples = 3;
/// Quicker calls are timed in batches, so that reading the clock does not count.
constexpr Milliseconds kShortestSample{0.005};

struct Measurements {
  /// The time of one call in each sample, in increasing order.
  std::vector<double> milliseconds;
  int64_t runs = 0;
  /// Totals over those runs, slowest first.
  std::vector<kina_kernel_profile> kernels;

  double mean() const { return llvm::sum_of(milliseconds) / double(milliseconds.size()); }
  double median() const {
    size_t count = milliseconds.size();
    return (milliseconds[(count - 1) / 2] + milliseconds[count / 2]) / 2;
  }
};

/// Returns the number of calls to time together.
llvm::Expected<int64_t> warmUp(Call call) {
  int64_t runs = 0;
  Clock::time_point start = Clock::now();
  for (int64_t goesOn = 1; goesOn; ++runs) {
    if (llvm::Error error = call())
      return error;
    if (llvm::Error error = valueOfFirstRank(Clock::now() - start < kWarmUp).moveInto(goesOn))
      return error;
  }
  return valueOfFirstRank(1 + int64_t(kShortestSample / kWarmUp * double(runs)));
}

llvm::Expected<Measurements> measure(Call call, const PreparedCall *profiled) {
  SilencedOutput silence;
  llvm::Expected<int64_t> batch = warmUp(call);
  if (!batch)
    return batch.takeError();
  std::vector<kina_kernel_profile> before;
  if (profiled)
    before = profiled->profile();

  Measurements result;
  Clock::time_point begin = Clock::now();
  for (int64_t goesOn = 1; goesOn;) {
    Clock::time_point start = Clock::now();
    for (int64_t i = 0; i < *batch; ++i)
      if (llvm::Error error = call())
        return error;
    Clock::time_point end = Clock::now();
    result.milliseconds.push_back(Milliseconds(end - start).count() / double(*batch));
    result.runs += *batch;
    bool wantsMore = result.milliseconds.size() < kFewestSamples || end - begin < kSampling;
    if (llvm::Error error = valueOfFirstRank(wantsMore).moveInto(goesOn))
      return error;
  }
  llvm::sort(result.milliseconds);

  for (auto [i, earlier] : llvm::enumerate(before)) {
    kina_kernel_profile kernel = profiled->profile()[i];
    kernel.runs -= earlier.runs;
    kernel.nanoseconds -= earlier.nanoseconds;
    if (kernel.runs > 0)
      result.kernels.push_back(kernel);
  }
  llvm::sort(result.kernels,
             [](auto &left, auto &right) { return left.nanoseconds > right.nanoseconds; });
  return result;
}

/// The high-water mark of resident memory. Unlike getrusage's, it begins anew with each program.
int64_t peakBytes() {
  auto status = llvm::MemoryBuffer::getFileAsStream("/proc/self/status");
  int64_t kibibytes = 0;
  if (status)
    (*status)->getBuffer().split("VmHWM:").second.ltrim().consumeInteger(10, kibibytes);
  return kibibytes * 1024;
}

/// The time of a kernel's runs within one call.
double millisecondsOf(const kina_kernel_profile &kernel, const Measurements &measured) {
  return double(kernel.nanoseconds) / 1e6 / double(measured.runs);
}

void printJson(const Program &program, const Measurements &measured, bool withKernels) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream);
  auto addTime = [&](StringRef name, double milliseconds) {
    json.attributeBegin(name);
    json.rawValue([&](raw_ostream &out) { out << llvm::format("%.6g", milliseconds); });
    json.attributeEnd();
  };
  auto addText = [&](StringRef name, StringRef value) {
    json.attribute(name, llvm::json::isUTF8(value) ? value.str() : llvm::json::fixUTF8(value));
  };
  auto addKernel = [&](const kina_kernel_profile &kernel) {
    addText("description", kernel.description);
    addText("location", kernel.location);
    addTime("ms", millisecondsOf(kernel, measured));
    json.attribute("runs", kernel.runs / measured.runs);
    json.attribute("flops", kernel.flops);
    json.attribute("bytes", kernel.bytes);
  };
  json.object([&] {
    addTime("compile_ms", program.compileMilliseconds);
    addTime("median_ms", measured.median());
    addTime("min_ms", measured.milliseconds.front());
    json.attribute("runs", measured.runs);
    json.attribute("peak_bytes", peakBytes());
    if (!withKernels)
      return;
    json.attribute("arena_bytes", program.library->interface().arena_bytes);
    json.attribute("scratch_bytes", program.library->interface().scratch_bytes);
    json.attributeArray("kernels", [&] {
      for (const kina_kernel_profile &kernel : measured.kernels)
        json.object([&] { addKernel(kernel); });
    });
  });
  puts(text.c_str());
}

void printKernels(const Measurements &measured) {
  double inKernels = 0;
  for (const kina_kernel_profile &kernel : measured.kernels)
    inKernels += millisecondsOf(kernel, measured);
  // A GPU's kernels may overlap the host's work.
  double total = std::max(inKernels, measured.mean());
  printf("\n%10s %6s %7s %8s %7s  %s\n", "ms", "share", "runs", "GFLOP/s", "GB/s", "kernel");
  for (const kina_kernel_profile &kernel : measured.kernels) {
    auto rate = [&](int64_t amount) -> std::string {
      if (amount == 0 || kernel.nanoseconds == 0)
        return "-";
      return llvm::formatv("{0:F1}",
                           double(amount) * double(kernel.runs) / double(kernel.nanoseconds));
    };
    printf("%10.4f %5.1f%% %7lld %8s %7s  %s  %s\n", millisecondsOf(kernel, measured),
           100 * millisecondsOf(kernel, measured) / total, (long long)(kernel.runs / measured.runs),
           rate(kernel.flops).c_str(), rate(kernel.bytes).c_str(), kernel.description,
           kernel.location);
  }
  printf("%10.4f %5.1f%% %7s %8s %7s  outside kernels\n", total - inKernels,
         100 * (total - inKernels) / total, "-", "-", "-");
}

void printText(const Program &program, const Measurements &measured, bool withKernels) {
  printf("@%s: median %.4g ms, least %.4g ms, %lld runs\n", program.signature.name.c_str(),
         measured.median(), measured.milliseconds.front(), (long long)measured.runs);
  printf("compiled in %.0f ms; peak memory %.1f MB\n", program.compileMilliseconds,
         double(peakBytes()) / 1e6);
  if (withKernels)
    printKernels(measured);
}

llvm::Error writeTrace(const Flags &flags, const Program &program, PreparedCall &prepared,
                       Timeline &timeline) {
  if (SilencedOutput silence;
      llvm::Error error = timeline.recordCalls([&] { return prepared.run(); }))
    return error;
  if (!isFirstRank())
    return llvm::Error::success();
  std::string text = timeline.toJson(flags.file, program.signature.name, prepared.profile());
  return replaceFiles(NewFile(flags.tracePath, text));
}

llvm::Error timeAndReport(const Flags &flags, Program &program, std::vector<Tensor> arguments,
                          const ResultHandler &handler) {
  bool isTraced = !flags.tracePath.empty();
  if (isTraced &&
      program.library->interface().flags & (KINA_LIBRARY_USES_VULKAN | KINA_LIBRARY_USES_CUDA))
    return program.error("--trace follows a CPU's threads; for a GPU's kernels, use --profile");
  showProgress("timing @" + program.signature.name);
  SavesInMemory saves;
  Timeline timeline;
  std::unique_ptr<PreparedCall> prepared;
  if (SilencedOutput silence; program.library)
    if (llvm::Error error =
            PreparedCall::create(program.library, program.entry, std::exchange(arguments, {}),
                                 flags.threads, flags.device,
                                 isTraced ? timeline.tracer() : kina_tracer())
                .moveInto(prepared))
      return error;
  std::vector<Tensor> results;
  auto call = [&] {
    return prepared ? prepared->run() : program.reference->interpret(arguments).moveInto(results);
  };
  llvm::Expected<Measurements> measured =
      measure(call, flags.options.profile ? prepared.get() : nullptr);
  if (!measured)
    return measured.takeError();
  if (flags.options.profile && measured->kernels.empty())
    warn("note: no kernel was timed; a library must be compiled with --profile\n");
  if (isFirstRank())
    (flags.json ? printJson : printText)(program, *measured, flags.options.profile);
  if (isTraced)
    if (llvm::Error error = writeTrace(flags, program, *prepared, timeline))
      return error;
  if (SilencedOutput silence; prepared)
    if (llvm::Error error = prepared->firstResults().moveInto(results))
      return error;
  return handler.handle(results);
}

} // namespace

llvm::Error bench(const Flags &flags) {
  if (!flags.tracePath.empty()) {
    if (flags.executor != Executor::Native)
      return llvm::createStringError("--trace needs --target=cpu");
    if (llvm::Error error = isFirstRank() ? checkWritable(flags.tracePath) : llvm::Error::success())
      return error;
  }
  if (flags.options.profile && flags.executor != Executor::Native)
    return llvm::createStringError("--profile needs --target=cpu, cuda or vulkan");
  return loadAndCall(flags, CacheUse::Bypass, timeAndReport);
}

} // namespace kina::cli
