// Each thread is a track. A viewer nests a track's spans by their times, so the calling thread
// shows calls, the kernels in them, and its own tasks in those:
//
//   caller    [ @main                                            ]
//              [ contract[64x256][256]        ] [ map[64x256]   ]
//               [ tasks 0-7    ][ 8-11 ][ 23 ]
//   worker 1      [ tasks 12-19    ][ 20-22 ]
#include "cli/Timeline.h"

#include "base/Clock.h"
#include "cli/Messages.h"
#include "cli/Ranks.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/JSON.h"

#include <unistd.h>

namespace kina::cli {

/// About 40 MB of text, which a browser opens in seconds.
constexpr size_t kMostEvents = 250'000;
/// Several calls show what varies between them. Slow ones are not worth waiting for.
constexpr size_t kMostCalls = 10;
constexpr int64_t kEnoughNanoseconds = 100'000'000;

kina_tracer Timeline::tracer() {
  auto record = [](void *user, const kina_trace_event *event) {
    auto &self = *static_cast<Timeline *>(user);
    thread_local const int thread = gettid();
    if (self.events.empty())
      return;
    if (size_t position = self.eventCount++; position < self.events.size())
      self.events[position] = {*event, thread};
  };
  return {this, record};
}

llvm::Error Timeline::recordCalls(function_ref<llvm::Error()> call) {
  events.resize(kMostEvents);
  // The workers have fallen asleep since the timing, and the caches are cold.
  if (llvm::Error error = call())
    return error;
  eventCount = 0;
  for (int64_t goesOn = 1; goesOn;) {
    int64_t begin = rt::nanoseconds();
    if (llvm::Error error = call())
      return error;
    calls.push_back({.begin = begin, .end = rt::nanoseconds()});
    bool wantsMore = calls.size() < kMostCalls && 2 * eventCount < kMostEvents &&
                     calls.back().end - calls.front().begin < kEnoughNanoseconds;
    if (llvm::Error error = valueOfFirstRank(wantsMore).moveInto(goesOn))
      return error;
  }
  if (eventCount > kMostEvents)
    warn("note: the trace has the first " + Twine(kMostEvents) + " of " + Twine(eventCount.load()) +
         " events\n");
  events.resize(std::min(eventCount.load(), kMostEvents));
  return llvm::Error::success();
}

static std::string asUtf8(StringRef text) {
  return llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text);
}

std::string Timeline::toJson(StringRef program, StringRef entry,
                             ArrayRef<kina_kernel_profile> kernels) const {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream);
  auto addTime = [&](StringRef key, int64_t nanoseconds) {
    json.attributeBegin(key);
    json.rawValue(
        [&](raw_ostream &out) { out << llvm::format("%.3f", double(nanoseconds) / 1e3); });
    json.attributeEnd();
  };
  auto add = [&](StringRef name, int track, llvm::json::Object details, function_ref<void()> rest) {
    json.object([&] {
      json.attribute("name", asUtf8(name));
      json.attribute("pid", 1);
      json.attribute("tid", track);
      rest();
      json.attribute("args", std::move(details));
    });
  };
  auto addName = [&](StringRef what, int track, StringRef name) {
    add(what, track, llvm::json::Object{{"name", asUtf8(name)}},
        [&] { json.attribute("ph", "M"); });
  };
  auto addSpan = [&](StringRef category, StringRef name, int track, const kina_trace_event &span,
                     llvm::json::Object details) {
    add(name, track, std::move(details), [&] {
      json.attribute("ph", "X");
      json.attribute("cat", category);
      addTime("ts", span.begin - calls.front().begin);
      addTime("dur", span.end - span.begin);
    });
  };

  constexpr int kCallersTrack = 1;
  DenseMap<int, int> tracks{{gettid(), kCallersTrack}};
  auto addEvent = [&](const Event &event) {
    auto [place, isNew] = tracks.try_emplace(event.thread, kCallersTrack + tracks.size());
    int track = place->second;
    if (isNew)
      addName("thread_name", track, "worker " + std::to_string(track - kCallersTrack));
    const kina_kernel_profile &kernel = kernels[event.span.kernel];
    llvm::json::Object details{{"source", asUtf8(kernel.location)}};
    bool isWhole = event.span.task_count == 0;
    details[isWhole ? "flops" : "first_task"] = isWhole ? kernel.flops : event.span.first_task;
    details[isWhole ? "bytes" : "task_count"] = isWhole ? kernel.bytes : event.span.task_count;
    addSpan(isWhole ? "kernel" : "tasks", kernel.description, track, event.span,
            std::move(details));
  };
  json.object([&] {
    json.attribute("displayTimeUnit", "ns");
    json.attributeArray("traceEvents", [&] {
      addName("process_name", kCallersTrack, program);
      addName("thread_name", kCallersTrack, "caller");
      for (const kina_trace_event &call : calls)
        addSpan("call", "@" + entry.str(), kCallersTrack, call, {});
      llvm::for_each(events, addEvent);
    });
  });
  return text + "\n";
}

} // namespace kina::cli
