// Collectives become calls of the runtime, which runtime/services/Collectives.cpp describes.

#include "core/Collectives.h"
#include "optimize/Rewriting.h"
#include "optimize/Steps.h"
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

std::string payloadAt(Location location) { return formatPlace(location) + '\0'; }

/// Joins the job in the initialiser, and gives a tensor of the rank and the rank count. Both are
/// then constants, so a rank's slice of the weights is packed once.
Value join(Builder &b) {
  return CallRuntimeOp::create(b, RankedTensorType::get({2}, b.getI64Type()), "kina_rt_join",
                               payloadAt(b.getLoc()), ValueRange(), ValueRange(), ValueRange(),
                               /*lends=*/false, /*once=*/true)
      .getResult(0);
}

void lowerCollective(Operation *op, bool isChecked) {
  Builder b(op);
  Value input = op->getOperand(0);
  Sizes sizes = b.sizes(input);
  SmallVector<int64_t> groups = flatGroupsOf(op);
  SmallVector<Value> integers = {b.index(*elementTypeOf(getElementTypeOrSelf(input), false)),
                                 b.index(b.product(sizes)), b.index(isChecked),
                                 b.index(std::ssize(groups))};
  for (int64_t number : groups)
    integers.push_back(b.index(number));
  // A dimension that a collective adds or drops is static.
  SmallVector<Value> dynamicSizes;
  for (auto [size, declared] : llvm::zip_equal(sizes, tensorTypeOf(input).getShape()))
    if (ShapedType::isDynamic(declared))
      dynamicSizes.push_back(b.index(size));
  std::string payload = payloadAt(op->getLoc()) + op->getName().stripDialect().str() + '\0';
  replaceOp(op,
            CallRuntimeOp::create(b, op->getResultTypes(), "kina_rt_exchange", payload, integers,
                                  input, dynamicSizes, /*lends=*/false, op->hasAttr("once"))
                .getResults());
}

} // namespace

void lowerCollectives(func::FuncOp function) {
  SmallVector<Operation *> collectives, queries;
  function.walk([&](Operation *op) {
    if (isCollective(op))
      collectives.push_back(op);
    else if (isa<RankOp, RankCountOp>(op) && !op->use_empty())
      queries.push_back(op);
  });
  if (collectives.empty() && queries.empty())
    return;

  Block &body = function.front();
  Builder b((collectives.empty() ? queries : collectives).front()->getLoc(), &body, body.begin());
  Value job = join(b);
  auto field = [&](int64_t position) {
    Value number = tensor::ExtractOp::create(b, job, b.index(position));
    return b.make<arith::IndexCastOp>(b.getIndexType(), number);
  };
  Value rank = field(0), rankCount = field(1);
  for (Operation *query : queries)
    replaceOp(query, isa<RankOp>(query) ? rank : rankCount);

  // MPI would pair one rank's message with whatever another sends next. Where the ranks could part
  // ways, they first compare what they are about to exchange, and in the end that all are done.
  bool isChecked = !llvm::all_of(collectives, isReachedAlike);
  for (Operation *collective : collectives)
    lowerCollective(collective, isChecked);
  if (isChecked) {
    Builder end(function.getLoc(), &body.back());
    CallRuntimeOp::create(end, TypeRange(), "kina_rt_finish", payloadAt(function.getLoc()),
                          ValueRange(), ValueRange(), ValueRange());
  }
}

} // namespace kina
