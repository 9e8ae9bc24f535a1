#pragma once

#include "import/common/Importer.h"

namespace kina {

/// Builds an scf.for. `body` maps the induction variable and the carries to the next carries.
FailureOr<Values> buildFor(Importer &importer, OpFoldResult lower, OpFoldResult upper,
                           OpFoldResult step, ValueRange inits,
                           function_ref<FailureOr<Values>(Value, ValueRange)> body);
/// The same, from 0 up to `count`.
FailureOr<Values> buildFor(Importer &importer, OpFoldResult count, ValueRange inits,
                           function_ref<FailureOr<Values>(Value, ValueRange)> body);

/// Builds a loop over `inits`, whose source types are `types`, and gives their last values. Carries
/// that never change are dropped. A loop that counts up by one becomes an scf.for, and any other an
/// scf.while whose condition forwards its arguments.
FailureOr<Values> buildWhile(Importer &importer, Values inits, TypeRange types,
                             function_ref<FailureOr<Value>(ValueRange)> condition,
                             function_ref<FailureOr<Values>(ValueRange)> body);

} // namespace kina
