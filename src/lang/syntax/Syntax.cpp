#include "lang/syntax/Syntax.h"

namespace kina::lang {

void forEachNode(const FunctionSyntax &file, function_ref<void(const Node &)> visit) {
  SmallVector<const Node *> pending{file.body};
  while (!pending.empty()) {
    const Node *node = pending.pop_back_val();
    if (!node)
      continue;
    visit(*node);
    llvm::append_range(pending, node->children);
    if (const FunctionSyntax *function = node->function) {
      llvm::append_range(pending, function->generics);
      for (const Parameter &parameter : function->parameters)
        pending.append({parameter.pattern, parameter.type});
      pending.append({function->result, function->row, function->body});
    }
  }
}

} // namespace kina::lang
