// kina-fuzz --target=NAME [libFuzzer's flags] [FOLDER or FILE]...
#include "../Targets.h"

using namespace kina::fuzz;
using llvm::StringRef;

static const Target *target;

static StringRef textOf(const uint8_t *data, size_t size) {
  return {reinterpret_cast<const char *>(data), size};
}

static size_t store(const std::string &text, uint8_t *data, size_t capacity) {
  return text.copy(reinterpret_cast<char *>(data), capacity);
}

extern "C" {

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/// libFuzzer leaves alone the flags that have two dashes.
int LLVMFuzzerInitialize(int *argc, char ***argv) {
  StringRef name;
  for (StringRef argument : llvm::ArrayRef(*argv, *argc))
    if (argument.consume_front("--target="))
      name = argument;
  target = &targetNamed(name);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  target->run(textOf(data, size));
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 3 == 0)
    return LLVMFuzzerMutate(data, size, capacity);
  return store(target->mutate(textOf(data, size), textOf(data, size), random), data, capacity);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t size, const uint8_t *donor,
                                 size_t donorSize, uint8_t *out, size_t capacity, unsigned seed) {
  std::minstd_rand random(seed);
  return store(target->mutate(textOf(data, size), textOf(donor, donorSize), random), out, capacity);
}

} // extern "C"
