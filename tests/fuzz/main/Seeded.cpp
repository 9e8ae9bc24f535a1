// kina-mutate TARGET COUNT FILE...
// Gives the target each file, then COUNT mutations of them that are the same on every run. It needs
// no instrumented build. The input is left in the file `last-input`, in case it was fatal.
#include "../Targets.h"

#include "llvm/Support/Error.h"
#include "llvm/Support/MemoryBuffer.h"

#include <fcntl.h>
#include <unistd.h>

using namespace kina::fuzz;
using llvm::StringRef;

int main(int argc, char **argv) {
  unsigned count = 0;
  if (argc < 4 || StringRef(argv[2]).getAsInteger(10, count))
    llvm::reportFatalUsageError("usage: kina-mutate TARGET COUNT FILE...");
  const Target &target = targetNamed(argv[1]);
  int record = open("last-input", O_CREAT | O_WRONLY, 0666);
  auto run = [&](StringRef input) {
    require(pwrite(record, input.data(), input.size(), 0) == ssize_t(input.size()) &&
                ftruncate(record, off_t(input.size())) == 0,
            "cannot write last-input");
    target.run(input);
  };

  std::vector<std::string> seeds;
  llvm::ExitOnError orExit("cannot read a seed: ");
  for (const char *path : llvm::ArrayRef(argv + 3, argv + argc)) {
    auto file = orExit(llvm::errorOrToExpected(llvm::MemoryBuffer::getFile(path)));
    run(seeds.emplace_back(file->getBuffer()));
  }
  std::minstd_rand random; // NOLINT(bugprone-random-generator-seed): every run must be the same.
  for (unsigned i = 0; i < count; ++i) {
    std::string input = seeds[i % seeds.size()];
    do
      input = target.mutate(input, random() % 2 ? input : seeds[random() % seeds.size()], random);
    while (random() % 3 == 0);
    run(input);
  }
}
