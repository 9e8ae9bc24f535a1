// A table that a product reads too, as a tied embedding is, would be in memory twice: as it came,
// and packed. So its gathers read the packed copy.
//
//   before:  p = pack(t);  x[m, k] = t[ids[m], k];  y = ... @ p
//   after:   p = pack(t);  x[m, k] = p[ids[m], k];  y = ... @ p

#include "optimize/Constness.h"
#include "optimize/Rewriting.h"
#include "optimize/gather/Gathers.h"

#include "core/Guards.h"

namespace kina {

/// Moves the ops that compute `value`, where they come after `user`.
static void moveInFront(Value value, Operation *user) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return;
  // Their common block. What is constant may leave a loop or a branch.
  Operation *place = user, *anchor = nullptr;
  while (!(anchor = place->getBlock()->findAncestorOpInBlock(*op)))
    place = place->getParentOp();
  if (anchor == op && op->isBeforeInBlock(place))
    return;
  op->moveBefore(anchor->isBeforeInBlock(place) ? anchor : place);
  for (Value input : inputsOf(op))
    moveInFront(input, op);
}

/// The field of `bits` bits that lies `shift` bits up in a word.
static Value fieldOf(Builder &b, Value word, Value shift, int64_t bits) {
  Type i32 = b.getI32Type();
  Value moved = b.make<arith::ShRUIOp>(word, b.make<arith::IndexCastOp>(i32, shift));
  return b.make<arith::AndIOp>(moved, b.integer(i32, (1 << bits) - 1));
}

static Value divide(Builder &b, Value index, int64_t by) {
  return b.make<arith::DivUIOp>(index, b.index(by));
}

static Value remainder(Builder &b, Value index, int64_t by) {
  return b.make<arith::RemUIOp>(index, b.index(by));
}

/// The formula in core/WeightOps.td, at one element.
static Value dequantizeAt(Builder &b, DequantizeOp packed, SmallVector<Value> indices) {
  Value depth = indices.back();
  auto read = [&](Value part) -> Value {
    indices.back() = divide(b, depth, packed.fieldsOf(part));
    return tensor::ExtractOp::create(b, part, indices);
  };
  auto readBits = [&](Value plane) {
    int64_t bits = 32 / packed.fieldsOf(plane);
    Value shift = b.multiply(remainder(b, depth, 4), b.index(8));
    if (bits < 8)
      shift = b.add(shift, b.multiply(remainder(b, divide(b, depth, 4), 8 / bits), b.index(bits)));
    return fieldOf(b, read(plane), shift, bits);
  };
  auto readFactor = [&](Value part, Value ofBlocks) {
    Value own = convert(b, read(part), b.getF32Type());
    return ofBlocks ? b.multiply(own, convert(b, read(ofBlocks), b.getF32Type())) : own;
  };
  Value field = readBits(packed.getWords());
  if (packed.getHigh())
    field = b.add(field, b.multiply(readBits(packed.getHigh()), b.integer(field.getType(), 16)));
  field = b.add(field, b.integer(field.getType(), -int64_t(packed.getCentre())));
  Value weight = convert(b, field, b.getF32Type());
  if (packed.getZeros())
    weight = b.make<arith::SubFOp>(
        weight, convert(b, read(packed.getZeros()), b.getF32Type(), Sign::Unsigned));
  if (packed.getScales())
    weight = b.multiply(weight, readFactor(packed.getScales(), packed.getBlockScales()));
  if (packed.getOffsets())
    weight = b.add(weight, readFactor(packed.getOffsets(), packed.getBlockOffsets()));
  return weight;
}

void gatherFromQuantized(Value matrix, DequantizeOp packed, ArrayRef<int64_t> order) {
  // The packed copy has dropped any rounding to a narrower float, and merged the depth's parts.
  if (!getElementTypeOrSelf(matrix).isF32() || std::ssize(order) != packed.getType().getRank())
    return;
  for (tensor::ExtractOp read : findGathers(matrix)) {
    for (Value part : packed->getOperands())
      moveInFront(part, read->getParentOp());
    Builder b(read);
    auto indices = llvm::map_to_vector(order, [&](int64_t dim) { return read.getIndices()[dim]; });
    replaceOp(read, dequantizeAt(b, packed, indices));
  }
}

/// If `op` only copies its input into panels, or widens it too, the map to that copy's indices.
static AffineMap packingOf(Operation *op) {
  auto copy = dyn_cast<linalg::GenericOp>(op);
  if (!copy || copy.getNumDpsInputs() != 1 || copy.getNumResults() != 1 ||
      !panelsOf(copy.getResult(0)) || !copy.getIndexingMapsArray()[0].isPermutation())
    return {};
  Value stored = copy.getBody()->back().getOperand(0);
  if (auto widening = stored.getDefiningOp<arith::ExtFOp>())
    stored = widening.getIn();
  SmallVector<AffineMap> maps = copy.getIndexingMapsArray();
  return stored == copy.getBody()->getArgument(0) ? maps[1].compose(inversePermutation(maps[0]))
                                                  : AffineMap();
}

/// The copy in panels that some user makes of `table`, or null.
static Operation *findPacking(Value table) {
  auto users = table.getUsers();
  auto found = llvm::find_if(users, [](Operation *user) { return bool(packingOf(user)); });
  return found == users.end() ? nullptr : *found;
}

/// The same for the words as which a dot instruction takes it.
static Operation *findPackedWords(Value table) {
  for (Operation *user : table.getUsers())
    if (auto view = dyn_cast<ReshapeOp>(user);
        view && view.getType().getElementType() != getElementTypeOrSelf(table) &&
        view.getType().getShape().drop_back() == tensorTypeOf(table).getShape().drop_back())
      if (Operation *packing = findPacking(view))
        return packing;
  return nullptr;
}

void gatherFromPanels(func::FuncOp function) {
  Constness constness(function);
  for (Value table : findTables(function)) {
    Operation *plain = findPacking(table), *packing = plain ? plain : findPackedWords(table);
    if (!packing || !constness.isConstant(table))
      continue;
    Type element = getElementTypeOrSelf(table);
    for (tensor::ExtractOp read : findGathers(table)) {
      moveInFront(packing->getResult(0), read->getParentOp());
      Builder b(read);
      SmallVector<Value> indices(read.getIndices());
      int64_t bits = element.getIntOrFloatBitWidth();
      Value depth = indices.back();
      if (!plain)
        indices.back() = divide(b, depth, 32 / bits);
      Value value = tensor::ExtractOp::create(
          b, packing->getResult(0), applyPermutationMap<Value>(packingOf(packing), indices));
      if (!plain) {
        value = fieldOf(b, value, b.multiply(remainder(b, depth, 32 / bits), b.index(bits)), bits);
        value = b.make<arith::BitcastOp>(element,
                                         b.make<arith::TruncIOp>(b.getIntegerType(bits), value));
      }
      replaceOp(read, convert(b, value, element));
    }
  }
}

} // namespace kina
