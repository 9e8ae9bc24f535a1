#include "import/tosa/OldSpelling.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Regex.h"

namespace kina {

using llvm::StringRef;

/// How many operands an op has today, if some of them used to be attributes.
static size_t operandCountToday(StringRef name) {
  return llvm::StringSwitch<size_t>(name)
      .Cases({"reshape", "tile"}, 2)
      .Cases({"avg_pool2d", "mul", "negate", "pad", "slice"}, 3)
      .Cases({"matmul", "resize"}, 4)
      .Cases({"conv2d", "conv3d", "depthwise_conv2d", "rescale", "transpose_conv2d"}, 5)
      .Default(0);
}

bool beginsWithOldTosaOp(StringRef text) {
  static const llvm::Regex oldAttribute(
      R"re(axis *= *-?[0-9]+ *(: *i64|[,}])|(kernel|pad|stride) *= *\[|mode *= *"|m(in|ax)_(fp|int))re");
  text.consume_front("\"");
  if (!text.consume_front("tosa."))
    return false;
  StringRef name = text.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
  text = text.drop_front(name.size());
  if (name == "cond_if" || name == "while_loop" || name == "custom")
    return false;
  if (name == "const" || name == "const_shape") {
    text = text.ltrim("\"()<{ \t\r\n");
    return text.starts_with("value") && !text.starts_with("values");
  }
  if (llvm::is_contained({"div", "fully_connected", "int_div", "reduce_prod", "reluN"}, name))
    return true;
  StringRef beforeResults = text.substr(0, text.find("->"));
  size_t operandCount = beforeResults.count('%');
  return operandCount < operandCountToday(name) || (name == "transpose" && operandCount == 2) ||
         (name == "pad" && !beforeResults.contains('!')) || oldAttribute.match(beforeResults);
}

} // namespace kina
