// Ops that do nothing, or next to nothing, where there is one process on one device.
#include "import/stablehlo/HloOp.h"

namespace kina::hlo {

/// Tuples and tokens need no work of their own either: they are flattened on the way in.
static LogicalResult forwardOperands(HloOp &op) { return op.yield(op.operands); }

static LogicalResult lowerProcessId(HloOp &op) {
  return op.yield(fromElements(op.b, {}, op.b.integer(op.b.getI32Type(), 0)));
}

static LogicalResult requireOneProcess(HloOp &op, StringRef processes) {
  KINA_REQUIRE(llvm::all_of(op.integers(processes), [](int64_t id) { return id == 0; }),
               "involves several processes, but Kina runs one");
  return success();
}

static LogicalResult lowerCollective(HloOp &op) {
  KINA_TRY(requireOneProcess(op, "replica_groups"));
  KINA_REQUIRE(op.operands.size() == op.resultTypes.size(), "needs a result for each operand");
  // The body of a reduction may work in a wider type.
  for (auto [i, operand] : llvm::enumerate(op.operands))
    operand = convertElements(op.b, operand, op.resultElement(i), op.sign(i));
  return op.yield(op.operands);
}

/// A process that nothing is sent to gets zeros.
static LogicalResult lowerTransfer(HloOp &op, StringRef processes) {
  KINA_TRY(requireOneProcess(op, processes));
  Value input = op.operands[0];
  if (op.integers(processes).empty())
    return op.yield(op.b.zeros(op.table.sizes(input), getElementTypeOrSelf(input)));
  return op.yield(input);
}

void addSingleProcessRules(Rules &rules) {
  Rule::Arity any = atLeast(0);
  for (StringRef name :
       {"after_all", "copy", "create_token", "tuple", "sdy.reshard", "sdy.sharding_constraint",
        "@annotate_device_placement", "@LayoutConstraint", "@Sharding"})
    rules.insert({name, {any, any, forwardOperands}});
  for (StringRef name : {"all_gather", "all_reduce", "all_to_all", "reduce_scatter"})
    rules.insert({name, {any, any, lowerCollective, any}});
  rules.insert({
      {"collective_broadcast",
       {1, 1, [](HloOp &op) { return lowerTransfer(op, "replica_groups"); }}},
      {"collective_permute",
       {1, 1, [](HloOp &op) { return lowerTransfer(op, "source_target_pairs"); }}},
      {"partition_id", {0, 1, lowerProcessId}},
      {"replica_id", {0, 1, lowerProcessId}},
  });
}

} // namespace kina::hlo
