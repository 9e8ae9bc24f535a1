#include "core/Inline.h"
#include "lang/Inspection.h"
#include "lang/elaborate/Elaborator.h"
#include "lang/elaborate/FitChecks.h"
#include "lang/elaborate/SizeChecks.h"
#include "support/Thread.h"

#include <sys/resource.h>

namespace kina::lang {

constexpr StringRef kPrelude =
#include "lang/prelude.inc"
    ;

size_t stackBytes() {
  // Under `ulimit -v` even the part that is never touched counts, so it takes only a share.
  constexpr rlim_t kAmpleBytes = 512 << 20, kShares = 16;
  static const size_t bytes = [&] {
    rlimit limit{};
    getrlimit(RLIMIT_AS, &limit);
    return std::min(rlim_t(kAmpleBytes), limit.rlim_cur / kShares);
  }();
  return bytes;
}

/// The last line that is not blank, where the file's value usually is.
static Span lastLineOf(Span source) {
  Span text = source.rtrim();
  return text.substr(text.rfind('\n') + 1).ltrim();
}

static void evaluateProgram(Elaborator &e) {
  llvm::SourceMgr &sources = e.reporter.sources;
  e.reporter.prelude = kPrelude;
  unsigned prelude =
      sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(kPrelude, "<prelude>"), SMLoc());
  if (const auto *fields = cast_or_null<Group>(e.evaluateFile(prelude)))
    for (auto [name, item] : llvm::zip_equal(fields->names, fields->items))
      e.globals[name] = item;

  unsigned main = sources.getMainFileID();
  Ref value = e.evaluateFile(main);
  emitEntries(e, {value, lastLineOf(sources.getMemoryBuffer(main)->getBuffer())},
              *e.b.getInsertionBlock());
}

static OwningOpRef<ModuleOp> elaborateProgram(Reporter &reporter, MLIRContext &context,
                                              ImportFn importMlir) {
  Elaborator e(reporter, context, importMlir);
  evaluateProgram(e);
  if (reporter.errorCount() || !e.module)
    return nullptr;
  tidy(*e.module, e.anonymous);
  if (failed(checkInlinedSize(*e.module, entryBlocksOf(*e.module))))
    return nullptr;
  checkSizeProducts(*e.module);
  checkFits(*e.module);
  return std::move(e.module);
}

static void onLargeStack(MLIRContext &context, function_ref<void()> work) {
  context.loadDialect<KinaDialect>();
  if (!Thread(work, stackBytes()).hasStarted())
    emitError(UnknownLoc::get(&context), kNoThread);
}

OwningOpRef<ModuleOp> compile(llvm::SourceMgr &sources, MLIRContext &context, ImportFn importMlir) {
  Reporter reporter(sources, context);
  OwningOpRef<ModuleOp> module;
  onLargeStack(context, [&] { module = elaborateProgram(reporter, context, importMlir); });
  reporter.flush();
  return module;
}

void inspect(llvm::SourceMgr &sources, MLIRContext &context, ImportFn importMlir,
             Inspector inspector) {
  onLargeStack(context, [&] {
    Reporter reporter(sources, context);
    Elaborator e(reporter, context, importMlir);
    std::vector<Token> tokens =
        tokenize(sources.getMemoryBuffer(sources.getMainFileID())->getBuffer(), reporter);
    Inspection inspection{sources, nullptr, tokens, &e.globals};
    e.inspection = &inspection;
    evaluateProgram(e);
    inspector(inspection);
  });
}

} // namespace kina::lang
