// A protocol buffer is a tree of numbered fields, each with its length in front. Changing bytes
// breaks those lengths, so this changes the tree and writes it out again. Fields with the same
// numbers on the way from the root are of one kind, and may stand in for one another:
//
//   7.1.4 "Relu"   ->   7.1.4 "Conv"        graph, node, op
#include "Mutator.h"

#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/DataExtractor.h"
#include "llvm/Support/LEB128.h"
#include "llvm/Support/raw_ostream.h"

namespace kina::fuzz {
namespace {

using llvm::StringRef;

enum Wire : uint8_t { Number = 0, EightBytes = 1, Sized = 2, FourBytes = 5 };

struct Field {
  uint64_t key = Sized, number = 0;
  size_t kind = 0, parentKind = 0;
  /// A message has children, and anything else but a number has bytes.
  std::string bytes;
  std::vector<Field> children;

  Wire wire() const { return Wire(key % 8); }
};

constexpr int64_t kNumbers[] = {0, 0,  1,  1,  2,  3,  4,         5,         6,         7,
                                9, 11, 64, -1, -2, -5, INT32_MAX, 1LL << 32, INT64_MAX, INT64_MIN};

/// Without a schema, whatever parses as a message is taken for one.
bool parse(StringRef bytes, Field &parent) {
  llvm::DataExtractor in(bytes, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  llvm::DataExtractor::Cursor cursor(0);
  std::vector<Field> fields;
  bool isValid = true;
  while (isValid && cursor && !in.eof(cursor)) {
    Field &field = fields.emplace_back();
    field.key = in.getULEB128(cursor);
    field.parentKind = parent.kind;
    field.kind = llvm::hash_combine(parent.kind, field.key);
    Wire wire = field.wire();
    isValid = field.key >= 8 && llvm::is_contained({Number, EightBytes, Sized, FourBytes}, wire);
    if (wire == Number || wire == Sized)
      field.number = in.getULEB128(cursor);
    if (wire == Number)
      continue;
    StringRef content = in.getBytes(cursor, wire == Sized       ? field.number
                                            : wire == FourBytes ? 4
                                                                : 8);
    if (wire != Sized || !parse(content, field))
      field.bytes = content;
  }
  if (llvm::errorToBool(cursor.takeError()) || !isValid)
    return false;
  parent.children = std::move(fields);
  return true;
}

std::string contentOf(const Field &parent) {
  std::string content = parent.bytes;
  llvm::raw_string_ostream out(content);
  for (const Field &field : parent.children) {
    std::string inner = contentOf(field);
    llvm::encodeULEB128(field.key, out);
    if (field.wire() == Number || field.wire() == Sized)
      llvm::encodeULEB128(field.wire() == Number ? field.number : inner.size(), out);
    out << inner;
  }
  return content;
}

struct Place {
  Field *parent, *field;
};

void findPlaces(Field &parent, std::vector<Place> &places) {
  for (Field &field : parent.children) {
    places.push_back({&parent, &field});
    findPlaces(field, places);
  }
}

} // namespace

std::string mutateFields(StringRef message, StringRef donor, std::minstd_rand &random) {
  auto pick = [&](const auto &choices) { return choices[random() % std::size(choices)]; };
  Field root, donorRoot;
  std::vector<Place> own, given;
  if (parse(message, root) && parse(donor, donorRoot)) {
    findPlaces(root, own);
    findPlaces(donorRoot, given);
  }
  if (own.empty() || given.empty())
    return donor.str();

  auto [parent, field] = pick(own);
  auto lend = [&](size_t Field::*trait) {
    auto alike = given;
    llvm::erase_if(alike, [&](Place each) { return each.field->*trait != field->*trait; });
    return alike.empty() ? *field : *pick(alike).field;
  };
  auto position = parent->children.begin() + (field - parent->children.data());
  int64_t number = pick(kNumbers);
  unsigned choice = random() % 8;
  bool isList = !field->bytes.empty() && field->bytes.size() % sizeof number == 0;
  if (choice == 0)
    parent->children.erase(position);
  else if (choice <= 2)
    parent->children.insert(position, lend(&Field::parentKind));
  else if (choice >= 4 && field->wire() == Number)
    field->number = number;
  else if (choice >= 4 && isList)
    memcpy(&field->bytes[random() % field->bytes.size() / sizeof number * sizeof number], &number,
           sizeof number);
  else
    *field = lend(&Field::kind);
  return contentOf(root);
}

} // namespace kina::fuzz
