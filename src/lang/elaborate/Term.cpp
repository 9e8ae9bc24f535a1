#include "lang/elaborate/Term.h"

#include "llvm/ADT/StringExtras.h"

namespace kina::lang {

/// Errors cut a type that is longer than this.
constexpr size_t kLongestDescription = 160;

Type mlirTypeOf(Element element, MLIRContext *context) {
  switch (element) {
  case Element::F16:
    return Float16Type::get(context);
  case Element::BF16:
    return BFloat16Type::get(context);
  case Element::F32:
    return Float32Type::get(context);
  case Element::F64:
    return Float64Type::get(context);
  case Element::Bool:
    return IntegerType::get(context, 1);
  default:
    return IntegerType::get(context, 8 << (int(element) - int(Element::I8)) % 4);
  }
}

Group::Group(ArrayRef<Ref> items) : items(items) {
  for (Ref item : items)
    partCount += isa<Group>(item) ? cast<Group>(item)->partCount : 1;
}

Group::Group(ArrayRef<Ref> items, ArrayRef<StringRef> names) : Group(items) {
  this->names.assign(names);
  isRecord = true;
}

Ref Group::find(StringRef name) const {
  constexpr size_t kMostSearched = 32;
  if (names.size() > kMostSearched) {
    if (index.empty())
      for (auto [field, item] : llvm::zip_equal(names, items))
        index.try_emplace(field, item);
    return index.lookup(name);
  }
  const StringRef *found = llvm::find(names, name);
  return found == names.end() ? nullptr : items[found - names.begin()];
}

std::string Group::label(size_t position) const {
  return isRecord ? names[position].str() : std::to_string(position);
}

bool isTree(Ref term) {
  const auto *group = dyn_cast<Group>(term);
  return group ? llvm::all_of(group->items, isTree) : isLeaf(term);
}

bool haveSameParts(const Group *left, const Group *right) {
  if (!left || !right)
    return left == right;
  return left->isRecord == right->isRecord && left->items.size() == right->items.size() &&
         llvm::all_of(left->names, [&](StringRef name) { return right->find(name); });
}

Freedom freedomOf(Ref leaf) {
  const auto *number = dyn_cast<NumberTerm>(leaf);
  return number ? number->freedom : cast<TensorTerm>(leaf)->freedom;
}

Element elementOf(Ref leaf) {
  if (const auto *number = dyn_cast<NumberTerm>(leaf))
    return number->decimal ? Element::F32 : Element::I32;
  const auto *array = cast<TensorTerm>(leaf);
  if (array->freedom == Freedom::Fixed)
    return array->element;
  return isFloat(array->element) ? Element::F32 : Element::I32;
}

ArrayRef<Size> shapeOf(Ref leaf) {
  const auto *array = dyn_cast<TensorTerm>(leaf);
  return array ? ArrayRef(array->shape) : ArrayRef<Size>();
}

Place placeOf(Ref leaf) {
  return shapeOf(leaf).empty() ? Place::Open : cast<TensorTerm>(leaf)->place;
}

Extremes extremesOf(Ref leaf) {
  if (const auto *array = dyn_cast<TensorTerm>(leaf))
    return array->extremes;
  if (const auto *number = dyn_cast<NumberTerm>(leaf); number && !number->integer.isStatic())
    return {.hasUnknown = true};
  int64_t value = constantOf(leaf).value_or(0);
  return {std::min<int64_t>(value, 0), value > INT8_MAX ? value : 0};
}

std::optional<int64_t> constantOf(Ref term) {
  const auto *number = dyn_cast<NumberTerm>(term);
  if (!number || number->decimal || !number->integer.isStatic())
    return std::nullopt;
  return *number->integer;
}

void forEachLeaf(Ref term, function_ref<void(Ref, StringRef)> visit, StringRef path) {
  const auto *group = dyn_cast<Group>(term);
  if (!group)
    return visit(term, path);
  for (auto [i, item] : llvm::enumerate(group->items))
    forEachLeaf(item, visit, (path + (path.empty() ? "" : ".") + group->label(i)).str());
}

static void collectArrays(Ref term, SmallVector<const TensorTerm *> &arrays) {
  if (const auto *array = dyn_cast<TensorTerm>(term))
    arrays.push_back(array);
  else if (const auto *group = dyn_cast<Group>(term))
    for (Ref item : group->items)
      collectArrays(item, arrays);
}

SmallVector<const TensorTerm *> arraysOf(Ref term) {
  SmallVector<const TensorTerm *> arrays;
  collectArrays(term, arrays);
  return arrays;
}

SmallVector<Value> valuesOf(Ref term) {
  return llvm::map_to_vector(arraysOf(term), [](const TensorTerm *array) { return array->value; });
}

void appendKey(Ref term, llvm::raw_ostream &key) {
  key << '(' << int(term->kind) << ':';
  if (const auto *array = dyn_cast<TensorTerm>(term)) {
    key << int(array->element) << ' ' << int(array->place) << int(array->freedom) << ' ';
    key << array->extremes.lowest << ' ' << array->extremes.highest << ' '
        << array->extremes.hasUnknown;
    for (const Size &size : array->shape)
      size.appendKey(key);
  } else if (const auto *number = dyn_cast<NumberTerm>(term)) {
    key << int(number->freedom) << ' ';
    if (number->decimal)
      key << llvm::bit_cast<uint64_t>(*number->decimal);
    else
      number->integer.appendKey(key);
  } else if (const auto *group = dyn_cast<Group>(term)) {
    key << group->isRecord << llvm::join(group->names, ",");
    for (Ref item : group->items)
      appendKey(item, key);
  } else if (const auto *list = dyn_cast<List>(term)) {
    for (const Size &size : list->sizes)
      size.appendKey(key);
  } else if (const auto *string = dyn_cast<String>(term)) {
    key << string->text.size() << ' ' << string->text;
  } else if (const auto *place = dyn_cast<PlaceTerm>(term)) {
    key << int(place->place);
  } else if (const auto *type = dyn_cast<TypeTerm>(term)) {
    appendKey(type->type, key);
  } else if (const auto *function = dyn_cast<FunctionType>(term)) {
    for (Ref parameter : function->parameters)
      appendKey(parameter, key);
    appendKey(function->result, key);
    key << bool(function->row);
    for (Ref effect : function->row ? function->row->effects : Refs())
      appendKey(effect, key);
  } else if (const auto *native = dyn_cast<Native>(term); native && !native->identity.empty()) {
    key << native->identity;
  } else if (!isa<AnyType>(term)) {
    key << term;
  }
  key << ')';
}

static std::string spellGroup(const Group &group) {
  SmallVector<std::string> parts;
  for (auto [i, item] : llvm::enumerate(group.items))
    parts.push_back((group.isRecord ? group.label(i) + ": " : "") + spell(item));
  if (group.isRecord)
    return "{" + llvm::join(parts, ", ") + "}";
  if (parts.size() > 3 && llvm::all_equal(parts))
    return "(" + parts[0] + "; " + std::to_string(parts.size()) + ")";
  return "(" + llvm::join(parts, ", ") + (parts.size() == 1 ? ",)" : ")");
}

std::string spell(Ref term) {
  switch (term->kind) {
  case TermKind::Tensor:
  case TermKind::Number: {
    std::string element = spell(elementOf(term)).str();
    if (shapeOf(term).empty())
      return element;
    return "tensor<" + element + ", " + spell(shapeOf(term)) +
           (placeOf(term) == Place::Device ? ", @device>" : ">");
  }
  case TermKind::Group:
    return spellGroup(*cast<Group>(term));
  case TermKind::FunctionType:
    return cast<FunctionType>(term)->span.str();
  case TermKind::AnyType:
    return "_";
  case TermKind::Closure:
  case TermKind::Native:
    return "function";
  case TermKind::String:
    return "string";
  case TermKind::List:
    return "list";
  case TermKind::Place:
    return "place";
  case TermKind::Type:
    return "type";
  case TermKind::Effect:
    return "effect";
  case TermKind::Operation:
    return "operation";
  case TermKind::Handler:
    return "handler";
  }
  llvm_unreachable("unknown term");
}

std::string describe(Ref term) {
  if (const auto *number = dyn_cast<NumberTerm>(term))
    return number->decimal ? "a decimal constant" : "the integer " + number->integer.spelling();
  std::string text = spell(term);
  if (!isa<TensorTerm, Group, FunctionType, AnyType>(term))
    return (isa<Effect, OperationTerm>(term) ? "an " : "a ") + text;
  if (text.size() > kLongestDescription)
    text = text.substr(0, kLongestDescription) + "...";
  return quoted(text);
}

} // namespace kina::lang
