// A tile that alone meets its panels reads them once, as one stream, and memory gives several
// streams a third faster. So while it reads a window of addresses, it fetches the next window in
// several parts at once:
//
//   lines that it reads:    0 1 2 3 4 5 6 7
//   lines that it fetches:  8 12 9 13 10 14 11 15       with windows of eight lines, in two parts
#pragma once

#include "codegen/cpu/ContractionNest.h"

namespace kina::cpu {

class ReadAhead {
public:
  /// `packed` has the panels. The nest must be at the tile's first column.
  ReadAhead(ContractionNest &nest, Value packed);

  /// Call this as the tile reads `bytes` of its panel, from `offset` on.
  void fetch(const Index &offset, int64_t bytes) const;

private:
  CodeBuilder &b;
  Reg panel;
};

} // namespace kina::cpu
