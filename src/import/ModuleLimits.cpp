#include "import/ModuleLimits.h"

#include "core/ShapeLimits.h"
#include "support/Limits.h"

#include "llvm/Support/FormatVariadic.h"

namespace kina {
namespace {

/// Measures types and attributes, each once however often it is shared.
class PartMeter {
public:
  /// Whether `root` is within the limits; if not, `cause` says why.
  template <typename Part>
  bool accepts(Part root) {
    measure(root, 0);
    return cause.empty();
  }

  std::string cause;

private:
  struct Extent {
    size_t height = 0, parts = 1;
  };

  template <typename Part>
  Extent measure(Part whole, size_t depth) {
    if (!whole || !cause.empty() || isLeaf(whole))
      return {};
    if (auto known = extents.find(whole.getAsOpaquePointer()); known != extents.end())
      return known->second;
    Extent extent;
    auto add = [&](auto part) {
      Extent inner = measure(part, depth + 1);
      extent = {std::max(extent.height, inner.height + 1), extent.parts + inner.parts};
    };
    if (depth <= limits::kDeepestMlir)
      whole.walkImmediateSubElements(add, add);
    if (!cause.empty())
      return {};
    if (depth + extent.height > limits::kDeepestMlir)
      cause = llvm::formatv("has a type, attribute or location that is nested too deeply: over {0} "
                            "levels",
                            limits::kDeepestMlir);
    else if (extent.parts > limits::kMostParts)
      cause =
          llvm::formatv("has a type, attribute or location of over {0} parts", limits::kMostParts);
    else
      checkShape(whole);
    return extents[whole.getAsOpaquePointer()] = extent;
  }

  /// These are too many to remember.
  static bool isLeaf(Attribute attribute) { return isa<StringAttr, FileLineColRange>(attribute); }
  static bool isLeaf(Type type) { return type.isIntOrIndexOrFloat(); }

  void checkShape(Attribute attribute) {
    if (auto typed = dyn_cast<TypedAttr>(attribute))
      checkShape(typed.getType());
  }
  void checkShape(Type type) {
    if (auto shaped = dyn_cast_or_null<ShapedType>(type); shaped && shaped.hasRank())
      cause = excessOf(shaped.getShape());
  }

  DenseMap<const void *, Extent> extents;
};

bool acceptsOp(PartMeter &meter, Operation *op) {
  auto accepts = [&](auto part) { return meter.accepts(part); };
  NamedAttrList inherent;
  if (op->getPropertiesStorageSize())
    op->getName().populateInherentAttrs(op, inherent);
  for (Region &region : op->getRegions())
    for (Block &block : region)
      for (BlockArgument argument : block.getArguments())
        if (!accepts(argument.getType()) || !accepts(Attribute(argument.getLoc())))
          return false;
  return llvm::all_of(op->getResultTypes(), accepts) &&
         accepts(Attribute(op->getRawDictionaryAttrs())) &&
         llvm::all_of(inherent, [&](NamedAttribute named) { return accepts(named.getValue()); });
}

LogicalResult checkBlock(PartMeter &meter, Block &block, size_t depth) {
  // Beside the module and the function.
  constexpr size_t kDeepest = limits::kDeepestRegions + 2;
  for (Operation &op : block) {
    // Reporting at such a location would walk it.
    if (!meter.accepts(Attribute(op.getLoc())))
      return emitError(UnknownLoc::get(op.getContext()))
             << "'" << op.getName() << "' op " << meter.cause;
    if (!acceptsOp(meter, &op))
      return emitError(op.getLoc()) << "'" << op.getName() << "' op " << meter.cause;
    if (depth > kDeepest)
      return emitError(op.getLoc())
             << "regions nest more than " << limits::kDeepestRegions << " deep";
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        if (failed(checkBlock(meter, inner, depth + 1)))
          return failure();
  }
  return success();
}

/// Empties the regions from the inside, since destroying them recurses, in quadratic time.
void dismantle(Block &root) {
  SmallVector<Block *> blocks{&root};
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (Operation &op : *blocks[i]) {
      op.dropAllUses();
      for (Region &region : op.getRegions())
        llvm::append_range(blocks, llvm::make_pointer_range(region));
    }
    for (BlockArgument argument : blocks[i]->getArguments())
      argument.dropAllUses();
  }
  for (Block *block : llvm::reverse(blocks))
    block->clear();
}

} // namespace

LogicalResult checkParsedLimits(Block &block) {
  PartMeter meter;
  if (succeeded(checkBlock(meter, block, 0)))
    return success();
  dismantle(block);
  return failure();
}

} // namespace kina
