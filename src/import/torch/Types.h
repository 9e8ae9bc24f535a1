// The types of the Torch dialect, and PyTorch's rules for element types.
#pragma once

#include "support/Mlir.h"

namespace kina::torch {

namespace detail {
struct TensorTypeStorage;
struct ObjectTypeStorage;
} // namespace detail

/// `!torch.vtensor<[2,?],f32>`, or `!torch.tensor<...>`, which may be changed in place.
class TensorType : public Type::TypeBase<TensorType, Type, detail::TensorTypeStorage> {
public:
  using Base::Base;
  static constexpr llvm::StringLiteral name = "torch.tensor";

  /// No shape is `*`, and a null dtype is `unk`.
  static TensorType get(MLIRContext *context, std::optional<ArrayRef<int64_t>> shape, Type dtype,
                        bool isValue = true);
  static TensorType get(ArrayRef<int64_t> shape, Type dtype) {
    return get(dtype.getContext(), shape, dtype);
  }

  bool isValue() const;
  /// Sizes that are `?` are `ShapedType::kDynamic`.
  std::optional<ArrayRef<int64_t>> shape() const;
  /// Integers have their sign (`si64`, `ui8`), and a boolean is `i1`.
  Type dtype() const;
  TensorType asValue(bool isValue = true) const {
    return get(getContext(), shape(), dtype(), isValue);
  }
  /// The builtin type, signs kept. Null unless the rank and dtype are known.
  RankedTensorType builtin() const;
};

/// Any other type: `!torch.int`, `!torch.none`, `!torch.list<int>`, `!torch.tuple<...>`.
class ObjectType : public Type::TypeBase<ObjectType, Type, detail::ObjectTypeStorage> {
public:
  using Base::Base;
  static constexpr llvm::StringLiteral name = "torch.object";

  static ObjectType get(MLIRContext *context, StringRef kind, ArrayRef<Type> parts = {});

  StringRef kind() const;
  ArrayRef<Type> parts() const;
};

/// Whether this is `!torch.KIND`, with any parts.
bool isKind(Type type, StringRef kind);

/// The dtype that PyTorch numbers `code`, or null.
Type dtypeFromCode(MLIRContext *context, int64_t code);
std::optional<int64_t> codeOfDtype(Type dtype);
/// `torch.promote_types`.
Type promoteTypes(Type left, Type right);

/// Booleans, integers, floats and complex numbers, in the order in which they promote.
enum class Category { Boolean, Integer, Float, Complex };
Category categoryOf(Type dtype);

} // namespace kina::torch

MLIR_DECLARE_EXPLICIT_TYPE_ID(kina::torch::TensorType)
MLIR_DECLARE_EXPLICIT_TYPE_ID(kina::torch::ObjectType)
