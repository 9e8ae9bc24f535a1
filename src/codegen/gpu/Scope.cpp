#include "codegen/gpu/Scope.h"

#include "codegen/kernel/Scalar.h"

namespace kina::gpu {

Scope::Scope(LaunchBuilder &builder, int64_t groupSize)
    : builder(builder), code(builder.context, builder.target, groupSize) {
  if (groupSize > 1)
    invocation = Index::of(code.input(Input::Invocation)).within(0, groupSize - 1);
  for (const Stage &stage : builder.kernel.stages)
    for (const Member &store : stage.stores)
      written.insert(builder.plan.placeOf(store.value));
}

Reg Scope::parameter(Value scalar, unsigned word) {
  Reg &reg = parameters[{scalar, word}];
  if (!reg) {
    reg = code.newParameter(code.types.getI32Type());
    dispatch.parameters.push_back({scalar, word});
  }
  return reg;
}

Reg Scope::readScalar(Value value, Type type, unsigned firstWord) {
  Reg first = parameter(value, firstWord);
  if (type.isInteger(1))
    return ~equal(first, 0);
  if (auto complex = dyn_cast<ComplexType>(type)) {
    Type part = complex.getElementType();
    return vectorOf({readScalar(value, part, 0), readScalar(value, part, elementBytes(part) / 4)});
  }
  return bitcast(elementBytes(type) > 4 ? vectorOf({first, parameter(value, firstWord + 1)})
                                        : first,
                 registerType(type));
}

Reg Scope::scalar(Value value) {
  if (isa_and_nonnull<arith::ConstantOp, complex::ConstantOp>(value.getDefiningOp()))
    return emitScalarOp(code, value.getDefiningOp(), {})[0];
  return readScalar(value, value.getType(), 0);
}

Index Scope::size(OpFoldResult size) {
  if (std::optional<int64_t> known = getConstantIntValue(size))
    return *known;
  return Index::of(parameter(cast<Value>(size), 0));
}

Index Scope::count(Count count) {
  builder.limit(count);
  if (std::optional<int64_t> known = knownValue(count))
    return *known;
  if (auto symbol = dyn_cast<AffineSymbolExpr>(count))
    return size(builder.launch.sizes[symbol.getPosition()]).within(0, kLargestExtent);
  auto binary = cast<AffineBinaryOpExpr>(count);
  Reg left = this->count(binary.getLHS()).word(code),
      right = this->count(binary.getRHS()).word(code);
  if (count.getKind() == AffineExprKind::CeilDiv)
    return Index::position((left + right - 1) / right);
  return Index::position(count.getKind() == AffineExprKind::Mul ? left * right : left + right);
}

Reg Scope::isBelow(const Index &index, Count limit) {
  Index end = count(limit);
  return index.most < end.least ? Reg() : index.word(code) < end.word(code);
}

Index Scope::confine(const Index &index, Count limit) {
  if (!isBelow(index, limit))
    return index;
  Index last = count(limit) - 1;
  return Index::position(apply(Opcode::Min, {index.word(code), last.word(code)}))
      .within(0, last.most);
}

Index Scope::flatten(ArrayRef<Index> indices, ArrayRef<OpFoldResult> sizes) {
  builder.limit(builder.product(sizes));
  Index offset;
  for (auto [index, length] : llvm::zip_equal(indices, sizes))
    offset = offset.times(code, size(length)) + index;
  return offset;
}

unsigned Scope::bind(const Binding &wanted) {
  Binding *binding = llvm::find_if(dispatch.bindings, [&](const Binding &other) {
    return other.buffer == wanted.buffer && other.temporary == wanted.temporary;
  });
  if (binding == dispatch.bindings.end())
    binding = &dispatch.bindings.emplace_back(wanted);
  binding->isRead |= wanted.isRead;
  binding->isWritten |= wanted.isWritten;
  hasStoredInBuffer |= wanted.isWritten;
  return binding - dispatch.bindings.begin();
}

Array Scope::temporary(unsigned number, Type element, bool isWritten) {
  unsigned binding = bind({Binding::Kind::Temporary, nullptr, number, !isWritten, isWritten});
  return Array::inBuffer(code, binding, element, /*isConstant=*/false);
}

Array Scope::scratch(Type element, unsigned number) {
  std::pair key(element, number);
  if (!scratches.contains(key))
    scratches.try_emplace(key, Array::inSharedMemory(code, element, code.groupSize));
  return scratches.at(key);
}

void Scope::placeRows(int64_t rows, int64_t bytes) {
  SmallVector<Value> values;
  for (const Stage &stage : builder.kernel.stages)
    for (const Member &store : stage.stores)
      if (builder.plan.placeOf(store.value)->kind == Buffer::Kind::Row)
        values.push_back(store.value);
  auto bufferOf = [&](Value value) { return builder.plan.placeOf(value); };
  std::ranges::sort(values, {}, [&](Value value) {
    return std::pair(bufferOf(value)->bytes, bufferOf(value)->place);
  });
  for (Value value : values) {
    Type element = getElementTypeOrSelf(value);
    int64_t length = bufferOf(value)->bytes / elementBytes(element);
    bytes -= Array::sharedBytesFor(element, rows * length);
    if (bytes >= 0)
      sharedRows.try_emplace(bufferOf(value), Array::inSharedMemory(code, element, rows * length,
                                                                    length % kQuad == 0));
    else
      spilledRows[bufferOf(value)] = builder.newTemporary(builder.product(sizesOf(value)), element);
  }
}

std::pair<Array, Index> Scope::locate(Value tensor, ArrayRef<Index> indices, bool isWritten) {
  const Buffer *buffer = builder.plan.placeOf(tensor);
  Type element = getElementTypeOrSelf(tensor);
  Sizes sizes = sizesOf(tensor);
  if (panelsOf(tensor))
    builder.refuse("an operand is packed for the CPU");
  if (auto complex = dyn_cast<ComplexType>(element); complex && elementBytes(complex) < 8)
    builder.refuse("its complex numbers are too narrow");

  if (auto shared = sharedRows.find(buffer); shared != sharedRows.end()) {
    size_t rank = builder.kernel.sharedRank;
    return {shared->second,
            row * (buffer->bytes / elementBytes(element)) +
                flatten(indices.drop_front(rank), ArrayRef(sizes).drop_front(rank))};
  }
  if (buffer->kind == Buffer::Kind::Row)
    return {temporary(spilledRows.at(buffer), element, isWritten), flatten(indices, sizes)};
  unsigned binding = bind({Binding::Kind::Tensor, buffer, 0, !isWritten, isWritten});
  return {Array::inBuffer(code, binding, element, !written.contains(buffer)),
          flatten(indices, sizes)};
}

Reg Scope::load(Value tensor, ArrayRef<Index> indices, int64_t lanes) {
  if (Reg held = findHeld ? findHeld(tensor, indices) : Reg())
    return held;
  auto [array, offset] = locate(tensor, indices, /*isWritten=*/false);
  Reg value = array.load(offset, lanes);
  origins.insert_or_assign(value.source(), Origin{array, offset});
  return value;
}

const Scope::Origin *Scope::originOf(Reg value) const {
  auto found = origins.find(value.source());
  return found == origins.end() ? nullptr : &found->second;
}

bool Scope::readsWhatItWrites() const {
  return llvm::any_of(dispatch.bindings, [&](const Binding &binding) {
    return binding.isRead && written.contains(binding.buffer);
  });
}

void Scope::store(Value tensor, ArrayRef<Indices> places, ArrayRef<Reg> values) {
  Indices offsets;
  for (const Indices &place : places)
    offsets.push_back(locate(tensor, place, /*isWritten=*/true).second);
  locate(tensor, places[0], /*isWritten=*/true).first.store(offsets, values);
}

Box::Box(LaunchBuilder &builder, ArrayRef<OpFoldResult> sizes, ArrayRef<int64_t> dims,
         int64_t wantedLanes)
    : dims(dims), units(builder.count(1)) {
  Sizes own = llvm::map_to_vector<4>(dims, [&](int64_t dim) { return sizes[dim]; });
  std::optional<int64_t> last = own.empty() ? std::nullopt : getConstantIntValue(own.back());
  if (int64_t fitting = last ? std::gcd(*last, wantedLanes) : 1; fitting >= kQuad) {
    lanes = fitting;
    own.back() = IntegerAttr::get(IndexType::get(builder.context), *last / lanes);
  }
  for (OpFoldResult size : own)
    extents.push_back(builder.count(size));
  estimate = std::clamp<int64_t>(estimateProduct(own), 1, kLargestExtent);
  if (estimateProduct(own, /*guess=*/1) > kLargestExtent)
    builder.refuse("it counts to 2^31 or more");
  else
    units = builder.product(own);
  builder.limit(units * lanes);
}

SmallVector<Indices, kQuad> Box::pointsAt(Scope &scope, const Index &unit, Indices point) const {
  Index rest = unit.within(0, scope.count(units).most - 1);
  for (size_t i = dims.size(); i-- > 1;)
    std::tie(rest, point[dims[i]]) = rest.divide(scope.code, scope.count(extents[i]));
  if (dims.empty())
    return {point};
  point[dims[0]] = rest;
  SmallVector<Indices, kQuad> points(lanes, point);
  for (int64_t lane = 0; lane < lanes; ++lane)
    points[lane][dims.back()] = point[dims.back()] * lanes + lane;
  return points;
}

} // namespace kina::gpu
