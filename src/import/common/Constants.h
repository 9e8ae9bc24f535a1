#pragma once

#include "core/Builder.h"

namespace kina {

/// A signless dense constant from a dense or resource attribute. Errors are reported at `user`.
FailureOr<Value> buildConstant(Builder &b, Attribute elements, Operation *user);

} // namespace kina
