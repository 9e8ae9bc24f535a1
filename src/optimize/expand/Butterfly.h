// A short Fourier transform as straight-line arithmetic.
#pragma once

#include "core/build/Complex.h"

#include <complex>

namespace kina::expand {

using Points = SmallVector<Complex, 4>;

/// `exp(2 pi i power / order)`, rounded once.
std::complex<double> unitRoot(int64_t power, int64_t order);

/// Sums with `exp(sign * 2 pi i j k / length)`. Each point is asked for once, when it is needed.
Points butterfly(int64_t length, function_ref<Complex(int64_t)> point, int sign);

inline Complex operator+(Complex z, Complex w) { return {z.re + w.re, z.im + w.im}; }
inline Complex operator-(Complex z, Complex w) { return {z.re - w.re, z.im - w.im}; }
inline Complex operator*(Complex z, Complex w) {
  return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}

} // namespace kina::expand
