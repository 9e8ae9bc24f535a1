#include "import/common/Importer.h"

#include "core/Legality.h"
#include "core/ShapeLimits.h"
#include "support/Limits.h"

#include "llvm/Support/SaveAndRestore.h"

namespace kina {

SmallVector<Type> leafTypes(TypeRange types) {
  SmallVector<Type> leaves;
  for (Type type : types) {
    if (auto tuple = dyn_cast<TupleType>(type))
      leaves.append(leafTypes(tuple.getTypes()));
    else if (!isa<NoneType>(type))
      leaves.push_back(type);
  }
  return leaves;
}

SmallVector<Type> coreTypes(TypeRange types) {
  return llvm::map_to_vector(leafTypes(types), signless);
}

LogicalResult checkSupported(TypeRange types, Operation *user) {
  for (Type type : leafTypes(types)) {
    if (!isCoreType(signless(type)))
      return user->emitOpError() << "uses the type " << type << ", which is not supported";
    KINA_TRY(checkShapeLimits(type, user));
  }
  return success();
}

Value placeholder(Builder &b, Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return b.scalar(type, 0);
  auto shape = llvm::map_to_vector(tensor.getShape(),
                                   [](int64_t size) { return std::max<int64_t>(size, 0); });
  return b.castShape(b.zeros(b.sizes(shape), tensor.getElementType()), type);
}

void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        eraseDeadOps(nested);
  }
}

Values Importer::lookup(ValueRange sources) const {
  Values values;
  for (Value source : sources)
    llvm::append_range(values, lookup(source));
  return values;
}

Values Importer::lookupAsDeclared(ValueRange sources) {
  Values values = lookup(sources);
  for (auto [value, type] : llvm::zip_equal(values, coreTypes(sources.getTypes())))
    value = b.castShape(value, type);
  return values;
}

LogicalResult Importer::checkTypes(TypeRange types, MutableArrayRef<Value> values, StringRef role) {
  SmallVector<Type> leaves = leafTypes(types);
  if (leaves.size() != values.size())
    return sizes.subject->emitOpError()
           << "declares " << leaves.size() << " " << role << "s where there are " << values.size();
  for (auto [value, declared] : llvm::zip_equal(values, leaves)) {
    Type type = signless(declared);
    if (value.getType() == type)
      continue;
    if (!isa<RankedTensorType>(type) || getElementTypeOrSelf(value) != getElementTypeOrSelf(type) ||
        failed(verifyCompatibleShape(value.getType(), type)))
      return sizes.subject->emitOpError()
             << "declares its " << role << " as " << declared << ", but it is " << value.getType();
    KINA_TRY(checkSupported(value.getType(), sizes.subject));
    Sizes wanted = sizes.sizes(value);
    for (auto [size, fixed] : llvm::zip_equal(wanted, cast<RankedTensorType>(type).getShape()))
      if (ShapedType::isStatic(fixed))
        size = b.getIndexAttr(fixed);
    KINA_TRY(sizes.conform(value, wanted, "the " + role + " must have its declared shape"));
  }
  return success();
}

LogicalResult Importer::castTo(TypeRange types, MutableArrayRef<Value> values, StringRef role) {
  KINA_TRY(checkTypes(types, values, role));
  for (auto [value, type] : llvm::zip_equal(values, coreTypes(types)))
    value = b.castShape(value, type);
  return success();
}

LogicalResult Importer::bind(ValueRange sources, ValueRange values, StringRef role) {
  Values checked(values);
  KINA_TRY(checkTypes(sources.getTypes(), checked, role));
  ArrayRef<Value> rest = checked;
  for (Value source : sources) {
    size_t count = leafTypes(source.getType()).size();
    mapping[source].assign(rest.take_front(count));
    rest = rest.drop_front(count);
  }
  return success();
}

LogicalResult Importer::checkOperands(Operation *op) {
  // MLIR does not check dominance in the regions of ops that it does not know.
  for (Value operand : op->getOperands())
    if (!mapping.contains(operand))
      return op->emitOpError("uses a value before its definition");
  return success();
}

LogicalResult Importer::lowerOp(Operation *op) {
  if (++loweredCount > int64_t(limits::kMostOps))
    return op->emitError() << "the program has over " << limits::kMostOps
                           << " ops once calls are inlined";
  KINA_TRY(checkOperands(op));
  KINA_TRY(checkSupported(op->getResultTypes(), op));
  llvm::SaveAndRestore subject(sizes.subject, op);
  Location outer = b.getLoc();
  b.setLoc(op->getLoc());
  KINA_TRY(lower(*this, op));
  sizes.redirectDims();
  b.setLoc(outer);
  return success();
}

FailureOr<Region *> Importer::findBody(Attribute symbol) {
  auto name = dyn_cast_or_null<FlatSymbolRefAttr>(symbol);
  if (!name)
    return sizes.subject->emitOpError("must name a function");
  auto function = symbols.lookup<func::FuncOp>(name.getAttr());
  if (!function || function.isExternal())
    return sizes.subject->emitOpError() << "uses " << name << ", which has no body";
  return &function.getBody();
}

static bool endsRegion(Operation &op) {
  return op.hasTrait<OpTrait::IsTerminator>() ||
         llvm::is_contained({"return", "prim.If.yield", "prim.Loop.condition"},
                            op.getName().stripDialect());
}

FailureOr<Values> Importer::inlineRegion(Region &region, ValueRange arguments) {
  Operation *user = sizes.subject;
  if (!region.hasOneBlock() || region.front().empty() || !endsRegion(region.front().back()))
    return user->emitOpError("needs a body of one block that ends in a return");
  if (!openRegions.insert(&region).second)
    return user->emitOpError("is recursive, which is not supported");
  if (openRegions.size() - 1 > limits::kDeepestRegions)
    return user->emitOpError() << "is inside more than " << limits::kDeepestRegions
                               << " calls and regions";
  Block &block = region.front();
  KINA_TRY(bind(block.getArguments(), arguments, "argument"));
  for (Operation &op : llvm::drop_end(block))
    KINA_TRY(lowerOp(&op));
  KINA_TRY(checkOperands(&block.back()));
  openRegions.erase(&region);
  return lookup(block.back().getOperands());
}

LogicalResult Importer::cloneRegion(Region &source, Region &target) {
  if (source.empty())
    return success();
  KINA_TRY(checkSupported(source.getArgumentTypes(), source.getParentOp()));
  OpBuilder::InsertionGuard guard(b);
  SizeTable::Scope scope(sizes);
  llvm::SaveAndRestore mode(isInScalarBody, hasScalarBody(source.getParentOp()));
  SmallVector<Type> types = coreTypes(source.getArgumentTypes());
  Block *block = b.createBlock(&target, {}, types, SmallVector<Location>(types.size(), b.getLoc()));
  KINA_TRY(inlineRegion(source, block->getArguments()));
  return clone(&source.front().back());
}

FailureOr<Operation *> Importer::clone(Operation *op) {
  Operation *copy = Operation::create(op->getLoc(), op->getName(), coreTypes(op->getResultTypes()),
                                      lookupAsDeclared(op->getOperands()),
                                      op->getRawDictionaryAttrs(), op->getPropertiesStorage(),
                                      /*successors=*/{}, op->getNumRegions());
  b.insert(copy);
  for (auto [source, target] : llvm::zip_equal(op->getRegions(), copy->getRegions()))
    KINA_TRY(cloneRegion(source, target));
  return copy;
}

static FailureOr<Values> selectSides(Importer &importer, Value condition, TypeRange types,
                                     function_ref<FailureOr<Values>(bool isThen)> branch) {
  Builder &b = importer.b;
  FailureOr<Values> sides[2];
  for (bool isThen : {true, false}) {
    sides[isThen] = branch(isThen);
    KINA_TRY(sides[isThen]);
    KINA_TRY(importer.castTo(types, *sides[isThen], "result"));
  }
  Values results;
  for (auto [ifTrue, ifFalse] : llvm::zip_equal(*sides[1], *sides[0])) {
    bool isWrapped = isTensor(ifTrue) && rankOf(ifTrue) == 0;
    auto unwrap = [&](Value value) { return isWrapped ? b.toScalar(value) : value; };
    Value first = unwrap(ifTrue),
          chosen = b.make<arith::SelectOp>(condition, first, unwrap(ifFalse));
    results.push_back(isWrapped ? b.toTensor(chosen) : chosen);
  }
  return results;
}

FailureOr<Values> buildIf(Importer &importer, Value condition, TypeRange types,
                          function_ref<FailureOr<Values>(bool isThen)> branch) {
  Builder &b = importer.b;
  if (APInt known; matchPattern(condition, m_ConstantInt(&known)))
    return branch(known.isOne());
  if (importer.isInScalarBody)
    return selectSides(importer, condition, types, branch);
  auto ifOp = scf::IfOp::create(b, coreTypes(types), condition, /*addThenBlock=*/true,
                                /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(b);
  for (bool isThen : {true, false}) {
    SizeTable::Scope scope(importer.sizes);
    b.setInsertionPointToEnd(isThen ? ifOp.thenBlock() : ifOp.elseBlock());
    FailureOr<Values> results = branch(isThen);
    KINA_TRY(results);
    KINA_TRY(importer.castTo(types, *results, "result"));
    scf::YieldOp::create(b, *results);
  }
  return Values(ifOp.getResults());
}

} // namespace kina
