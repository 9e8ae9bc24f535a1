// The gamma family. Its formulas cancel, so callers evaluate them on `withExtraPrecision`.
#pragma once

#include "core/build/Number.h"

namespace kina {

/// Of the gamma function's magnitude.
Number logGamma(Number x);
/// NaN at its poles.
Number digamma(Number x);
/// At a zero, it is the limit from the side that the sign gives, as in PyTorch and SciPy.
Number signedDigamma(Number x);
Number polygamma(Number n, Number x);
/// Hurwitz's zeta function.
Number zeta(Number s, Number q);

} // namespace kina
