#include "driver/MemoryFile.h"

#include "llvm/Support/Error.h"
#include "llvm/Support/raw_ostream.h"

#include <sys/mman.h>
#include <unistd.h>

namespace kina {

MemoryFile::~MemoryFile() {
  if (descriptor >= 0)
    close(descriptor);
}

std::error_code MemoryFile::create(const char *label, llvm::StringRef bytes) {
  descriptor = memfd_create(label, MFD_CLOEXEC);
  if (descriptor < 0)
    return llvm::errnoAsErrorCode();
  name = "/proc/self/fd/" + std::to_string(descriptor);
  llvm::raw_fd_ostream file(descriptor, /*shouldClose=*/false, /*unbuffered=*/true);
  file << bytes;
  std::error_code error = file.error();
  file.clear_error();
  return access(name.c_str(), R_OK) == 0 ? error : llvm::errnoAsErrorCode();
}

} // namespace kina
