#include "import/stablehlo/Sharding.h"

#include "llvm/ADT/StringExtras.h"

namespace kina::hlo {
namespace {

constexpr int64_t kMostDevices = 1 << 20;

/// Each method tells whether it has read what it is for.
class Reader {
public:
  explicit Reader(StringRef text) : rest(text) {}

  bool take(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }

  bool list(StringRef open, StringRef close, function_ref<bool()> item) {
    if (!take(open))
      return false;
    if (take(close))
      return true;
    while (item())
      if (!take(","))
        return take(close);
    return false;
  }

  bool mesh(Mesh &mesh) {
    take("mesh");
    int64_t count = 1;
    auto axis = [&] {
      int64_t &size = mesh.sizes.emplace_back();
      return string(mesh.axes.emplace_back()) && take("=") && number(size) && size > 0 &&
             (count *= size) <= kMostDevices;
    };
    auto device = [&] { return number(mesh.devices.emplace_back()); };
    if (!take("<") || !list("[", "]", axis) ||
        (take(",") && !(take("device_ids") && take("=") && list("[", "]", device))))
      return false;
    if (mesh.devices.empty())
      llvm::append_range(mesh.devices, llvm::seq(count));
    return take(">") && std::ssize(mesh.devices) == count;
  }

  /// Leaves out sub-axes, as in `"x":(1)2`, which are never manual.
  bool axes(SmallVectorImpl<StringRef> &names) {
    return list("{", "}", [&] {
      int64_t ignored = 0;
      if (take("?"))
        return true;
      if (!string(names.emplace_back()))
        return false;
      if (!take(":"))
        return true;
      names.pop_back();
      return take("(") && number(ignored) && take(")") && number(ignored);
    });
  }

  bool sharding(Sharding &sharding) {
    auto dimension = [&] {
      int64_t priority = 0;
      return axes(sharding.axes.emplace_back()) && (!take("p") || number(priority));
    };
    if (!take("<") || !(take("@") ? symbol(sharding.meshName) : mesh(sharding.mesh)) ||
        !take(",") || !list("[", "]", dimension))
      return false;
    while (take(",")) {
      SmallVector<StringRef> ignored;
      bool isUnreduced = take("unreduced");
      if (!(isUnreduced || take("replicated")) || !take("=") || !axes(ignored))
        return false;
      sharding.hasUnreducedAxes |= isUnreduced;
    }
    return take(">");
  }

private:
  bool string(StringRef &text) {
    if (!take("\"") || !rest.contains('"'))
      return false;
    std::tie(text, rest) = rest.split('"');
    return true;
  }

  bool symbol(StringRef &name) {
    if (rest.starts_with('"'))
      return string(name);
    name = rest.take_while([](char c) { return llvm::isAlnum(c) || StringRef("_$.").contains(c); });
    rest = rest.drop_front(name.size());
    return !name.empty();
  }

  bool number(int64_t &value) {
    rest = rest.ltrim();
    return !rest.consumeInteger(10, value) && value >= 0 && value <= kMostDevices;
  }

  StringRef rest;
};

} // namespace

// The generic form of each attribute has its name in front.

std::optional<Mesh> Mesh::parse(StringRef text) {
  Mesh mesh;
  return Reader(text).mesh(mesh) ? std::optional(mesh) : std::nullopt;
}

std::optional<SmallVector<Sharding, 0>> parseShardings(StringRef text) {
  Reader reader(text);
  SmallVector<Sharding, 0> shardings;
  reader.take("sharding_per_value<");
  if (!reader.list("[", "]", [&] { return reader.sharding(shardings.emplace_back()); }))
    return std::nullopt;
  return shardings;
}

std::optional<SmallVector<StringRef, 2>> parseAxes(StringRef text) {
  Reader reader(text);
  SmallVector<StringRef, 2> names;
  reader.take("manual_axes");
  return reader.axes(names) ? std::optional(names) : std::nullopt;
}

} // namespace kina::hlo
