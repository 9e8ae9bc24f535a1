#include "lang/elaborate/FitChecks.h"

#include "core/build/Dims.h"
#include "core/build/Scalars.h"

namespace kina::lang {

constexpr llvm::StringLiteral kMustFitAttr = "kina.must_fit";

Value mustFit(Builder &b, Value wide, Element element) {
  if (!isInteger(element) || element == Element::I64)
    return wide;
  auto mark = arith::OrIOp::create(b, wide, wide);
  mark->setAttr(kMustFitAttr, b.getI32IntegerAttr(int(element)));
  return mark;
}

static void check(arith::OrIOp mark, Element element) {
  auto generic = dyn_cast<linalg::GenericOp>(mark->getParentOp());
  Builder b(mark.getLoc(), generic ? generic.getOperation() : mark.getOperation());
  unsigned width = mlirTypeOf(element, b.getContext()).getIntOrFloatBitWidth();
  Value lowest = b.index(isUnsigned(element) ? 0 : llvm::minIntN(width));
  // Less the lowest and read as unsigned, every bad value is above every good one.
  auto excess = [&](Value x) {
    return b.make<arith::SubIOp>(convert(b, x, b.getIndexType()), lowest);
  };
  auto worstOf = [&](Value tensor) {
    return b.toScalar(
        b.reduce(tensor, b.index(0), otherDims({}, rankOf(tensor)), [&](ValueRange x) {
          return Values{b.make<arith::MaxUIOp>(x[1], excess(x[0]))};
        })[0]);
  };
  Value worst =
      generic ? worstOf(generic->getOperand(cast<BlockArgument>(mark.getLhs()).getArgNumber()))
              : excess(mark.getLhs());
  Value span = b.index(int64_t(llvm::maxUIntN(std::min(width, 63U))));
  AssertOp::create(b, compareScalars(b, "LE", worst, span, Sign::Unsigned),
                   ("{0} does not fit in `" + spell(element) + "`").str(),
                   ValueRange(b.add(worst, lowest)));
}

void checkFits(ModuleOp module) {
  module.walk([](arith::OrIOp mark) {
    auto element = mark->getAttrOfType<IntegerAttr>(kMustFitAttr);
    if (!element)
      return;
    check(mark, Element(element.getInt()));
    mark.replaceAllUsesWith(mark.getLhs());
    mark.erase();
  });
}

} // namespace kina::lang
