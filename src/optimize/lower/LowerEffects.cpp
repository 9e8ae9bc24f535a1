// Print, load, save and callbacks become calls of the runtime, which runtime/services/Request.h
// describes, so the back end has one op for them all. Such a call passes only the addresses of its
// tensors, so their types and sizes go along as integers.
//
//   before:  save x to "x.npy", where x is a tensor<?x3xf32>
//   after:   call kina_rt_save [place, "x.npy", ""] [1 tensor, f32, rank 2, dim(x, 0), 3] (x)

#include "optimize/Passes.h"

#include "core/Builder.h"
#include "core/CallbackOps.h"
#include "core/Expectations.h"
#include "support/Diagnostics.h"
#include "support/Signature.h"

namespace kina {
namespace {

/// An op that has it belongs to the initialiser.
constexpr llvm::StringLiteral kOnceAttr = "once";

class Request {
public:
  explicit Request(Operation *op) : op(op), builder(op) {}

  /// A C string can hold no NUL.
  void addString(StringRef text) { llvm::erase(strings.emplace_back(text), '\0'); }

  void addInteger(int64_t value) { ownIntegers.push_back(builder.index(value)); }

  /// npy files need no names, so there may be fewer than tensors.
  void addFile(StringRef path, ArrayAttr names, size_t tensorCount) {
    addString(formatPortablePlace(op->getLoc()));
    addString(path);
    for (size_t i = 0; i < tensorCount; ++i)
      addString(i < names.size() ? cast<StringAttr>(names[i]).getValue() : "");
  }

  /// Replaces the op by a call that passes its operands and gives its results.
  void send(StringRef service, ArrayRef<bool> isUnsigned, bool lends = false) {
    SmallVector<Value> tensors(op->getOperands());
    llvm::append_range(tensors, op->getResults());
    SmallVector<Value> integers = {builder.index(tensors.size())};
    for (auto [i, tensor] : llvm::enumerate(tensors)) {
      RankedTensorType type = tensorTypeOf(tensor);
      integers.push_back(builder.index(
          *elementTypeOf(type.getElementType(), i < isUnsigned.size() && isUnsigned[i])));
      integers.push_back(builder.index(type.getRank()));
      for (OpFoldResult size : builder.sizes(tensor))
        integers.push_back(builder.index(size));
    }
    integers.append(ownIntegers);
    ArrayAttr texts = builder.getStrArrayAttr(llvm::to_vector_of<StringRef>(strings));
    op->replaceAllUsesWith(CallRuntimeOp::create(builder, op->getResultTypes(), service, texts,
                                                 integers, op->getOperands(), ValueRange(), lends,
                                                 op->hasAttr(kOnceAttr)));
    op->erase();
  }

private:
  Operation *op;
  Builder builder;
  SmallVector<Value> ownIntegers;
  SmallVector<std::string> strings;
};

void lower(PrintOp print) {
  Request request(print);
  for (StringRef text : print.getTexts().getAsValueRange<StringAttr>())
    request.addString(text);
  request.send("kina_rt_print", print.getIsUnsigned());
}

void lower(SaveOp save) {
  Request request(save);
  request.addFile(save.getPath(), save.getNames(), save.getValues().size());
  request.send("kina_rt_save", save.getIsUnsigned());
}

void lower(LoadOp load) {
  Request request(load);
  request.addFile(load.getPath(), load.getNames(), load.getNumResults());
  request.addString(expectationsOf(load));
  // A mapping lasts for the whole call, so a load that may repeat copies instead.
  bool maps = load.getOnce() || !load->getParentOfType<LoopLikeOpInterface>();
  request.send(maps ? "kina_rt_map" : "kina_rt_load", load.getIsUnsigned(), /*lends=*/maps);
}

void lower(CallbackOp callback) {
  Request request(callback);
  request.addString(formatPortablePlace(callback.getLoc()));
  request.addInteger(callback.getNumber());
  request.addInteger(callback->getNumOperands());
  request.send("kina_rt_callback", callback.getIsUnsigned());
}

} // namespace

void lowerEffects(ModuleOp module) {
  module.walk([](Operation *op) {
    llvm::TypeSwitch<Operation *>(op).Case<PrintOp, SaveOp, LoadOp, CallbackOp>(
        [](auto effect) { lower(effect); });
  });
}

} // namespace kina
