#include "import/common/Indices.h"

#include "core/Guards.h"
#include "core/build/Dims.h"
#include "core/build/Scalars.h"

namespace kina {

Value checkedIndices(Builder &b, SizeTable &table, Value indices, OpFoldResult length, bool wraps) {
  Type index = b.getIndexType();
  Value size = b.index(length), zero = b.index(0);
  Value shift = wraps ? size : zero;
  // Shifted and read as unsigned, every bad index is above every good one.
  Value worst =
      b.toScalar(b.reduce(indices, zero, otherDims({}, rankOf(indices)), [&](ValueRange x) {
        return Values{b.make<arith::MaxUIOp>(x[1], b.add(convert(b, x[0], index), shift))};
      })[0]);
  Value count = b.index(b.product(table.sizes(indices)));
  Value isInside = compareScalars(b, "LT", worst, b.add(size, shift), Sign::Unsigned);
  table.check(b.add(isInside, compareScalars(b, "EQ", count, zero, Sign::Signed)),
              "index {0} is outside a dimension of size {1}",
              {b.make<arith::SubIOp>(worst, shift), size});
  return b.elementwise(indices, [&](ValueRange x) {
    Value value = convert(b, x[0], index);
    if (!wraps)
      return value;
    Value isNegative = compareScalars(b, "LT", value, zero, Sign::Signed);
    return b.make<arith::SelectOp>(isNegative, b.add(value, size), value);
  });
}

} // namespace kina
