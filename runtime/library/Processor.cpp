#include "library/Processor.h"

#include <stdint.h>
#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace kina::rt {
namespace {

struct Feature {
  char name[16];
  /// Which bit of which word of `readCapabilities` tells of it.
  uint8_t word;
  uint8_t bit;
};

#if defined(__x86_64__)

/// CPUID's leaf, subleaf and register; then which registers the system saves.
enum Word : uint8_t { Leaf1C, Leaf7B, Leaf7C, Leaf7D, Leaf71A, Leaf71D, ExtendedC, Derived, Words };
enum DerivedBit : uint8_t { SavesAvx, SavesAvx512, SavesApx, HasAvx102 };

// The most telling first.
constexpr Feature kFeatures[] = {
    {"avx512f", Leaf7B, 16},       {"avx512f", Derived, SavesAvx512},
    {"avx2", Leaf7B, 5},           {"avx", Leaf1C, 28},
    {"avx", Derived, SavesAvx},    {"fma", Leaf1C, 12},
    {"f16c", Leaf1C, 29},          {"sse3", Leaf1C, 0},
    {"ssse3", Leaf1C, 9},          {"sse4.1", Leaf1C, 19},
    {"sse4.2", Leaf1C, 20},        {"movbe", Leaf1C, 22},
    {"popcnt", Leaf1C, 23},        {"bmi", Leaf7B, 3},
    {"bmi2", Leaf7B, 8},           {"avx512dq", Leaf7B, 17},
    {"avx512ifma", Leaf7B, 21},    {"avx512cd", Leaf7B, 28},
    {"avx512bw", Leaf7B, 30},      {"avx512vl", Leaf7B, 31},
    {"avx512vbmi", Leaf7C, 1},     {"avx512vbmi2", Leaf7C, 6},
    {"gfni", Leaf7C, 8},           {"avx512vnni", Leaf7C, 11},
    {"avx512bitalg", Leaf7C, 12},  {"avx512vpopcntdq", Leaf7C, 14},
    {"avx512fp16", Leaf7D, 23},    {"avxvnni", Leaf71A, 4},
    {"avx512bf16", Leaf71A, 5},    {"avxifma", Leaf71A, 23},
    {"avxvnniint8", Leaf71D, 4},   {"avxneconvert", Leaf71D, 5},
    {"avxvnniint16", Leaf71D, 10}, {"avx10.2", Derived, HasAvx102},
    {"egpr", Leaf71D, 21},         {"egpr", Derived, SavesApx},
    {"lzcnt", ExtendedC, 5},       {"sse4a", ExtendedC, 6},
    {"xop", ExtendedC, 11},        {"fma4", ExtendedC, 16},
    {"tbm", ExtendedC, 21},
};

struct Registers {
  unsigned a = 0, b = 0, c = 0, d = 0;
};

/// Zeros for a leaf that the processor does not have.
Registers askProcessor(unsigned leaf, unsigned subleaf = 0) {
  Registers result;
  __get_cpuid_count(leaf, subleaf, &result.a, &result.b, &result.c, &result.d);
  return result;
}

void readCapabilities(uint64_t *words) {
  constexpr unsigned kHasXgetbv = 1 << 27, kHasAvx10 = 1 << 19;
  constexpr unsigned kAvxState = 0x6, kAvx512State = 0xe6, kApxState = 1 << 19;
  Registers seven = askProcessor(7), sevenOne = askProcessor(7, 1);
  words[Leaf1C] = askProcessor(1).c;
  words[Leaf7B] = seven.b;
  words[Leaf7C] = seven.c;
  words[Leaf7D] = seven.d;
  words[Leaf71A] = sevenOne.a;
  words[Leaf71D] = sevenOne.d;
  words[ExtendedC] = askProcessor(0x80000001).c;
  unsigned saved = 0, unused = 0;
  if (words[Leaf1C] & kHasXgetbv)
    asm volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
  bool hasAvx102 = (sevenOne.d & kHasAvx10) && uint8_t(askProcessor(0x24).b) >= 2;
  words[Derived] = ((saved & kAvxState) == kAvxState) << SavesAvx |
                   ((saved & kAvx512State) == kAvx512State) << SavesAvx512 |
                   ((saved & kApxState) != 0) << SavesApx | hasAvx102 << HasAvx102;
}

#else

/// Linux's AT_HWCAP and AT_HWCAP2.
enum Word : uint8_t { First, Second, Words };

constexpr Feature kFeatures[] = {
    {"sve", First, 22},       {"sve2", Second, 1},  {"fullfp16", First, 10}, {"rdm", First, 12},
    {"complxnum", First, 14}, {"sha3", First, 17},  {"dotprod", First, 20},  {"fp16fml", First, 23},
    {"fptoint", Second, 8},   {"i8mm", Second, 13}, {"bf16", Second, 14},    {"cssc", Second, 34},
    {"sve2p1", Second, 36},   {"mops", Second, 43},
};

void readCapabilities(uint64_t *words) {
  words[First] = getauxval(AT_HWCAP);
  words[Second] = getauxval(AT_HWCAP2);
}

#endif

bool isListed(const char *list, const char *name) {
  size_t length = strlen(name);
  for (const char *found = list; (found = strstr(found + 1, name));)
    if (found[-1] == ',' && found[length] == ',')
      return true;
  return false;
}

} // namespace

const char *findMissingFeature(const char *features) {
  uint64_t words[Words];
  readCapabilities(words);
  for (const Feature &feature : kFeatures)
    if (!(words[feature.word] >> feature.bit & 1) && isListed(features, feature.name))
      return feature.name;
  return nullptr;
}

int countFeatures(const char *features) {
  int count = 0;
  for (const Feature &feature : kFeatures)
    count += isListed(features, feature.name);
  return count;
}

} // namespace kina::rt
