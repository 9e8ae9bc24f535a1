#pragma once

#include "import/torch/Types.h"

namespace kina::torch::detail {

struct TensorTypeStorage : TypeStorage {
  /// The shape, whether there is one, the dtype, and whether it has value semantics.
  using KeyTy = std::tuple<ArrayRef<int64_t>, bool, Type, bool>;

  explicit TensorTypeStorage(KeyTy key) : key(std::move(key)) {}
  bool operator==(const KeyTy &other) const { return key == other; }
  static llvm::hash_code hashKey(const KeyTy &key) { return llvm::hash_value(key); }
  static TensorTypeStorage *construct(TypeStorageAllocator &allocator, KeyTy key) {
    std::get<0>(key) = allocator.copyInto(std::get<0>(key));
    return new (allocator.allocate<TensorTypeStorage>()) TensorTypeStorage(key);
  }

  KeyTy key;
};

struct ObjectTypeStorage : TypeStorage {
  using KeyTy = std::pair<StringRef, ArrayRef<Type>>;

  explicit ObjectTypeStorage(KeyTy key) : key(std::move(key)) {}
  bool operator==(const KeyTy &other) const { return key == other; }
  static ObjectTypeStorage *construct(TypeStorageAllocator &allocator, const KeyTy &key) {
    return new (allocator.allocate<ObjectTypeStorage>())
        ObjectTypeStorage({allocator.copyInto(key.first), allocator.copyInto(key.second)});
  }

  KeyTy key;
};

} // namespace kina::torch::detail
