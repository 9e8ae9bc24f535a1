#include "driver/embedded/Runtime.h"

namespace kina {

template <size_t Size>
static std::string_view viewOf(const unsigned char (&bytes)[Size]) {
  return {reinterpret_cast<const char *>(bytes), Size};
}

RuntimeFiles nativeRuntime() {
  static constexpr unsigned char kArchive[] = {
#embed KINA_RUNTIME_ARCHIVE
  };
  static constexpr unsigned char kLibc[] = {
#embed KINA_RUNTIME_LIBC
  };
  static constexpr unsigned char kLibm[] = {
#embed KINA_RUNTIME_LIBM
  };
  return {viewOf(kArchive), viewOf(kLibc), viewOf(kLibm)};
}

std::optional<RuntimeFiles> crossRuntime() {
#ifdef KINA_CROSS_RUNTIME_ARCHIVE
  static constexpr unsigned char kArchive[] = {
#embed KINA_CROSS_RUNTIME_ARCHIVE
  };
  static constexpr unsigned char kLibc[] = {
#embed KINA_CROSS_RUNTIME_LIBC
  };
  static constexpr unsigned char kLibm[] = {
#embed KINA_CROSS_RUNTIME_LIBM
  };
  return RuntimeFiles{viewOf(kArchive), viewOf(kLibc), viewOf(kLibm)};
#else
  return std::nullopt;
#endif
}

std::string_view elementsHeader() {
  static constexpr unsigned char kText[] = {
#embed KINA_ELEMENTS_HEADER
  };
  return viewOf(kText);
}

std::string_view abiHeader() {
  static constexpr unsigned char kText[] = {
#embed KINA_ABI_HEADER
  };
  return viewOf(kText);
}

} // namespace kina
