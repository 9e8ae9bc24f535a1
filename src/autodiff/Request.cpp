#include "autodiff/Autodiff.h"

#include "autodiff/Values.h"

namespace kina {

using autodiff::isDifferentiable;

static LogicalResult checkRequest(func::FuncOp entry, ArrayRef<unsigned> arguments) {
  for (unsigned position : arguments) {
    if (position >= entry.getNumArguments())
      return emitError(entry.getLoc())
             << "no gradient for argument " << position << ": @" << entry.getName() << " takes "
             << entry.getNumArguments()
             << (entry.getNumArguments() == 1 ? " argument" : " arguments");
    if (Value argument = entry.getArgument(position); !isDifferentiable(argument))
      return emitError(entry.getLoc())
             << "no gradient for argument " << position << " of @" << entry.getName()
             << ": its elements are " << autodiff::elementOf(argument) << ", not float or complex";
  }
  if (llvm::none_of(entry.front().back().getOperands(), isDifferentiable))
    return emitError(entry.getLoc())
           << "@" << entry.getName() << " has no float or complex result to differentiate";
  return success();
}

/// Gives the entry's callers a private copy, whose type stays as it is.
static void detachCallers(func::FuncOp entry) {
  Operation *module = entry->getParentOp();
  if (SymbolTable::symbolKnownUseEmpty(entry, module))
    return;
  func::FuncOp copy = entry.clone();
  copy.setPrivate();
  StringAttr name = SymbolTable(module).insert(copy);
  module->walk([&](func::CallOp call) {
    if (call.getCallee() == entry.getName())
      call.setCallee(name);
  });
}

LogicalResult requestGradients(func::FuncOp entry, ArrayRef<unsigned> arguments) {
  if (failed(checkRequest(entry, arguments)))
    return failure();
  detachCallers(entry);
  entry.getContext()->loadDialect<KinaDialect>();

  Block &block = entry.front();
  Operation *exit = &block.back();
  SetVector<Value> primals;
  for (unsigned position : arguments)
    primals.insert(entry.getArgument(position));
  // A request yields its outputs first.
  auto isOutput = [&](unsigned i) { return isDifferentiable(exit->getOperand(i)); };
  SmallVector<unsigned> order = llvm::filter_to_vector(llvm::seq(exit->getNumOperands()), isOutput);
  size_t outputCount = order.size();
  for (unsigned i = 0; i < exit->getNumOperands(); ++i)
    if (!isOutput(i))
      order.push_back(i);
  SmallVector<Type> types;
  for (unsigned i : order)
    types.push_back(exit->getOperand(i).getType());
  llvm::append_range(types, ValueRange(primals.getArrayRef()).getTypes());

  Builder b(entry.getLoc(), exit);
  auto request =
      DifferentiateOp::create(b, types, primals.getArrayRef(), ValueRange(), outputCount);
  Block *body = b.createBlock(&request.getBody());
  body->getOperations().splice(body->end(), block.getOperations(), block.begin(),
                               request->getIterator());
  YieldOp::create(b, llvm::map_to_vector(order, [&](unsigned i) { return exit->getOperand(i); }));
  for (Value primal : primals)
    primal.replaceAllUsesExcept(body->addArgument(primal.getType(), primal.getLoc()), request);

  for (auto [i, result] : llvm::zip(order, request.getResults()))
    exit->setOperand(i, result);
  for (unsigned position : arguments) {
    Value primal = entry.getArgument(position);
    autodiff::appendOperand(
        exit, request.getResult(order.size() + (llvm::find(primals, primal) - primals.begin())));
    if (failed(entry.insertResult(entry.getNumResults(), primal.getType(), {})))
      return failure();
  }
  return success();
}

} // namespace kina
