// Follows an access backwards, from a tensor to the tensors that its elements are made from.
#pragma once

#include "plan/Plan.h"

namespace kina {

struct Read {
  Value value;
  Access access;
  /// Some element is read at more than one point.
  bool isRepeated = false;
};

Access identityAccess(int64_t rank);

class AccessTracker {
public:
  /// What computing `value` at `access` reads. For an update, that is what it inserts.
  SmallVector<Read> readsOf(Value value, const Access &access);
  /// What a tensor.extract outside any kernel reads.
  Read readOf(tensor::ExtractOp extract);

private:
  SmallVector<Read> readsOf(linalg::GenericOp generic, unsigned result, const Access &access);
  int32_t newToken() { return nextToken--; }

  int32_t nextToken = -1;
};

} // namespace kina
