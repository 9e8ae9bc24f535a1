#pragma once

#include "import/common/Importer.h"

namespace kina {

/// Builds a loop over `inits`, whose source types are `types`, and gives their last values. Carries
/// that never change are dropped. A loop that counts up by one becomes an scf.for, and any other an
/// scf.while whose condition forwards its arguments.
FailureOr<Values> buildWhile(Importer &importer, Values inits, TypeRange types,
                             function_ref<FailureOr<Value>(ValueRange)> condition,
                             function_ref<FailureOr<Values>(ValueRange)> body);

} // namespace kina
