#include "driver/embedded/Runtime.h"

namespace kina {

static constexpr unsigned char kArchive[] = {
#embed KINA_RUNTIME_ARCHIVE
};

std::string_view runtimeArchive() {
  return {reinterpret_cast<const char *>(kArchive), sizeof(kArchive)};
}

} // namespace kina
