// A loaded library, and its contexts.
#pragma once

#include "Elements.h"

#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <unistd.h>

namespace kina::python {

/// `type` is the name of a class in kina._errors.
[[noreturn]] void raise(const char *type, const std::string &message);

/// A model's names may be any bytes, and a message may have been cut in the middle of a character.
nb::object decode(std::string_view text);

/// Copies share the loaded code.
class Library {
public:
  explicit Library(const char *path);

  const kina_library &table() const { return *functions; }
  /// Each entry as (name, arguments, results).
  nb::list describeEntries() const;
  /// DLPack's number for the kind of GPU whose arrays it takes, or 0.
  int32_t deviceType() const;
  nb::bytes expectations() const {
    return nb::bytes(KINA_CHECKS_MODEL(functions) ? functions->expectations : "");
  }
  bool ownsWeights() const { return KINA_OWNS_WEIGHTS(functions); }

private:
  std::shared_ptr<void> handle;
  const kina_library *functions = nullptr;
};

/// Runs code that neither throws nor touches Python.
template <typename Work>
auto withoutGil(Work work) {
  // While Python exits, it ends a daemon thread that wants the GIL by unwinding its stack, which
  // would abort the process. Such a thread stops here instead.
  struct Parking {
    bool isUnwinding = true;
    ~Parking() {
      while (isUnwinding)
        pause();
    }
  } parking;
  PyThreadState *state = PyEval_SaveThread();
  auto result = work();
  PyEval_RestoreThread(state);
  parking.isUnwinding = false;
  return result;
}

class Context {
public:
  /// With `Weights`, it keeps no second copy of weights that another such context has.
  enum class Sharing : uint8_t { None, Weights };

  /// The program's prints go to `sys.stdout`. It starts with the weights of `twin`, if there is
  /// one.
  Context(const kina_library &library, kina_options options, Sharing sharing = Sharing::None,
          const Context *twin = nullptr);
  Context(const Context &) = delete;
  ~Context();

  /// Calls one of the library's functions with this context, and raises its failure.
  template <typename Member, typename... Arguments>
  void invoke(Member function, Arguments... arguments) {
    check(withoutGil([&] { return (library.*function)(context.get(), arguments...); }));
  }

  /// After a failed call. A library that cannot tell may have.
  bool hasLostState() const {
    return !KINA_CHECKS_MODEL(&library) || library.has_lost_state(context.get());
  }
  std::span<const kina_kernel_profile> profile() const;
  /// Opens it, if that has not been done.
  const kina_device &device();
  /// For work on the device, where a failure is being reported already.
  void waitQuietly();

  /// Told, with the GIL, of each argument that binding has finished with.
  std::function<void(int32_t)> onConstantRead;

private:
  void check(kina_status status);
  void print(const char *line);
  bool shouldStop();

  const kina_library &library;
  std::unique_ptr<kina_context, void (*)(kina_context *)> context;
  /// What Python raised during the call, such as for Ctrl-C. It waits for the call's end.
  std::exception_ptr pending;
};

} // namespace kina::python
