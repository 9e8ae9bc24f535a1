// Collectives become calls of the runtime, which runtime/services/Collectives.cpp describes. Later
// passes then see one kind of op with effects, and no emitter knows of ranks.
//
//   before:  r = rank;  y = all_reduce(x)
//   after:   job = call join;  r = job[0];  call meet;  y = call exchange "all_reduce" (x)

#include "core/Collectives.h"
#include "optimize/Passes.h"
#include "optimize/Rewriting.h"
#include "support/Diagnostics.h"
#include "support/Signature.h"

namespace kina {
namespace {

/// Whether every rank is sure to reach the op as often, and with the same sizes.
bool isReachedAlike(Operation *collective) {
  for (Operation *parent = collective->getParentOp(); !isa<func::FuncOp>(parent);
       parent = parent->getParentOp())
    if (auto loop = dyn_cast<scf::ForOp>(parent); !loop || !loop.getStaticTripCount())
      return false;
  return tensorTypeOf(collective->getOperand(0)).hasStaticShape();
}

/// Whether the op could end the call on some ranks only.
bool mayFailAlone(Operation *op) {
  auto check = dyn_cast<AssertOp>(op);
  auto comparison = check ? check.getCondition().getDefiningOp<arith::CmpIOp>() : nullptr;
  bool isAboutJobSize = comparison && comparison.getLhs().getDefiningOp<RankCountOp>() &&
                        getConstantIntValue(comparison.getRhs());
  return isa<LoadOp, SaveOp>(op) || (check && !isAboutJobSize);
}

ArrayAttr placeOf(Builder &b) { return b.getStrArrayAttr({formatPortablePlace(b.getLoc())}); }

/// Joins the job in the initialiser, and gives a tensor of the rank and the rank count. Both are
/// then constants, so a rank's slice of the weights is packed once.
Value join(Builder &b) {
  return CallRuntimeOp::create(b, RankedTensorType::get({2}, b.getI64Type()), "kina_rt_join",
                               placeOf(b), ValueRange(), ValueRange(), ValueRange(),
                               /*lends=*/false, /*once=*/true)
      .getResult(0);
}

void lowerCollective(Operation *op, bool isChecked, int64_t program) {
  Builder b(op);
  Value input = op->getOperand(0);
  Sizes sizes = b.sizes(input);
  SmallVector<int64_t> groups = flatGroupsOf(op);
  SmallVector<Value> integers = {
      b.index(*elementTypeOf(getElementTypeOrSelf(input), false)), b.index(b.product(sizes)),
      b.index(isChecked || op->hasAttr("once")), b.index(program), b.index(std::ssize(groups))};
  for (int64_t number : groups)
    integers.push_back(b.index(number));
  // A dimension that a collective adds or drops is static.
  SmallVector<Value> dynamicSizes;
  for (auto [size, declared] : llvm::zip_equal(sizes, tensorTypeOf(input).getShape()))
    if (ShapedType::isDynamic(declared))
      dynamicSizes.push_back(b.index(size));
  ArrayAttr strings =
      b.getStrArrayAttr({formatPortablePlace(op->getLoc()), op->getName().stripDialect()});
  replaceOp(op,
            CallRuntimeOp::create(b, op->getResultTypes(), "kina_rt_exchange", strings, integers,
                                  input, dynamicSizes, /*lends=*/false, op->hasAttr("once"))
                .getResults());
}

void meet(Builder &b, int64_t program, bool isAtEnd) {
  CallRuntimeOp::create(b, TypeRange(), "kina_rt_meet", placeOf(b),
                        ValueRange{b.index(program), b.index(isAtEnd)}, ValueRange(), ValueRange());
}

} // namespace

void lowerCollectives(func::FuncOp function) {
  SmallVector<Operation *> collectives, queries;
  bool isChecked = false;
  function.walk([&](Operation *op) {
    isChecked |= isCollective(op) ? !isReachedAlike(op) : mayFailAlone(op);
    if (isCollective(op))
      collectives.push_back(op);
    else if (isa<RankOp, RankCountOp>(op) && !op->use_empty())
      queries.push_back(op);
  });
  if (collectives.empty() && queries.empty())
    return;

  auto program = int64_t(fingerprintOf(function));
  Block &body = function.front();
  Builder b((collectives.empty() ? queries : collectives).front()->getLoc(), &body, body.begin());
  Value job = join(b);
  auto field = [&](int64_t position) {
    Value number = tensor::ExtractOp::create(b, job, b.index(position));
    return b.make<arith::IndexCastOp>(b.getIndexType(), number);
  };
  Value rank = field(0), rankCount = field(1);

  // MPI would pair one rank's message with whatever another sends next. So the ranks make sure that
  // they begin the same call. Where they could part ways within it, they also compare what they are
  // about to exchange, and in the end that all are done.
  if (!llvm::all_of(collectives, [](Operation *op) { return op->hasAttr("once"); })) {
    meet(b, program, /*isAtEnd=*/false);
    Builder end(function.getLoc(), &body.back());
    if (isChecked)
      meet(end, program, /*isAtEnd=*/true);
  }
  for (Operation *query : queries)
    replaceOp(query, isa<RankOp>(query) ? rank : rankCount);
  for (Operation *collective : collectives)
    lowerCollective(collective, isChecked, program);
}

} // namespace kina
