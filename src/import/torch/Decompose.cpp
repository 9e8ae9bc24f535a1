#include "import/torch/Decompose.h"

#include "import/torch/Dialect.h"

namespace kina::torch {
namespace {

void decomposeSoftmax(Operation *op) {
  if (op->getNumOperands() != 3 || op->getNumResults() != 1 || !isNone(op->getOperand(2)))
    return;
  Value x = op->getOperand(0), dim = op->getOperand(1), none = op->getOperand(2);
  auto type = dyn_cast<TensorType>(x.getType());
  if (!type || !type.builtin() || !constantInt(dim))
    return;
  SmallVector<int64_t> shape(*type.shape());
  int64_t rank = shape.size(), axis = *constantInt(dim);
  if (axis < -rank || axis >= rank)
    return;
  shape[(axis + rank) % rank] = 1;
  OpBuilder b(op);
  auto make = [&](StringRef name, ValueRange operands, TypeRange types, Attribute value = {}) {
    NamedAttrList attributes;
    if (value)
      attributes.set("value", value);
    return createOp(b, op->getLoc(), name, operands, types, attributes)->getResult(0);
  };
  MLIRContext *context = b.getContext();
  Type row = TensorType::get(shape, type.dtype());
  Value keep = make("constant.bool", {}, ObjectType::get(context, "bool"), b.getBoolAttr(true));
  Value one = make("constant.int", {}, dim.getType(), b.getI64IntegerAttr(1));
  Value largest = make("aten.max.dim", {x, dim, keep},
                       {row, TensorType::get(shape, b.getIntegerType(64, true))});
  Value powers = make("aten.exp", make("aten.sub.Tensor", {x, largest, one}, type), type);
  Value dims = make("prim.ListConstruct", dim, ObjectType::get(context, "list", dim.getType()));
  Value total = make("aten.sum.dim_IntList", {powers, dims, keep, none}, row);
  op->getResult(0).replaceAllUsesWith(make("aten.div.Tensor", {powers, total}, type));
}

struct Decompose : PassWrapper<Decompose, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Decompose)

  explicit Decompose(ArrayRef<std::string> names) { legalOps = names; }
  Decompose(const Decompose &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "torch-decompose-complex-ops"; }
  StringRef getDescription() const override { return "Rewrites Torch ops into primitives"; }
  void runOnOperation() override {
    AttrTypeReplacer toValues;
    toValues.addReplacement([](TensorType type) { return type.asValue(); });
    toValues.recursivelyReplaceElementsIn(getOperation(), true, false, true);
    getOperation().walk([&](Operation *op) {
      if (nameOf(op) == "aten.softmax.int" && !llvm::is_contained(legalOps, nameOf(op)))
        decomposeSoftmax(op);
    });
    eraseDeadOps(getOperation());
  }

  ListOption<std::string> legalOps{*this, "legal-ops", llvm::cl::desc("Ops to leave whole")};
};

} // namespace

std::unique_ptr<Pass> createDecomposePass(ArrayRef<std::string> legalOps) {
  return std::make_unique<Decompose>(legalOps);
}

} // namespace kina::torch
