#include "optimize/expand/Butterfly.h"

#include <numbers>

namespace kina::expand {

std::complex<double> unitRoot(int64_t power, int64_t order) {
  // Whole quarter turns are exact, which leaves an angle of at most an eighth.
  power = (power % order + order) % order;
  int64_t quarters = (8 * power + order) / (2 * order);
  long double angle =
      std::numbers::pi_v<long double> * (4 * power - quarters * order) / (2 * order);
  std::complex<double> root(double(std::cos(angle)), double(std::sin(angle)));
  for (int64_t turn = 0; turn < quarters; ++turn)
    root = {0 - root.imag(), root.real()};
  return root;
}

static Complex rotated(Complex z, int64_t power, int64_t order) {
  std::complex<double> root = unitRoot(power, order);
  if (root.imag() == 0)
    return root.real() > 0 ? z : Complex{-z.re, -z.im};
  if (root.real() == 0)
    return root.imag() > 0 ? z.timesI() : z.overI();
  return z * Complex{z.re.constant(root.real()), z.re.constant(root.imag())};
}

/// Points j and n - j have the same cosine and opposite sines, and so have results k and n - k.
static Points oddButterfly(ArrayRef<Complex> x, int sign) {
  int64_t length = x.size();
  Points sums, differences, y(length, x[0]);
  for (int64_t j = 1; 2 * j < length; ++j) {
    sums.push_back(x[j] + x[length - j]);
    differences.push_back(x[j] - x[length - j]);
    y[0] = y[0] + sums.back();
  }
  Number zero = x[0].re.with({});
  for (int64_t k = 1; 2 * k < length; ++k) {
    Complex even = x[0], odd{zero, zero};
    for (int64_t j = 1; 2 * j < length; ++j) {
      std::complex<double> root = unitRoot(sign * j * k, length);
      even = even + sums[j - 1].scaled(x[0].re.constant(root.real()));
      odd = odd + differences[j - 1].scaled(x[0].re.constant(root.imag()));
    }
    y[k] = {even.re - odd.im, even.im + odd.re};
    y[length - k] = {even.re + odd.im, even.im - odd.re};
  }
  return y;
}

/// Cooley and Tukey's step: `parts` transforms of every `parts`-th point, then one across them for
/// each frequency.
Points butterfly(int64_t length, function_ref<Complex(int64_t)> point, int sign) {
  int64_t parts = length > 4 && length % 4 == 0 ? 4 : 2;
  if (length == 1)
    return {point(0)};
  while (length % parts != 0)
    ++parts;
  if (parts == length) {
    auto x = llvm::map_to_vector<4>(llvm::seq(length), point);
    return length == 2 ? Points{x[0] + x[1], x[0] - x[1]} : oddButterfly(x, sign);
  }
  int64_t partLength = length / parts;
  SmallVector<Points> across(partLength);
  for (int64_t part = 0; part < parts; ++part) {
    auto sample = [&](int64_t j) { return point(j * parts + part); };
    for (auto [k, z] : llvm::enumerate(butterfly(partLength, sample, sign)))
      across[k].push_back(rotated(z, sign * part * int64_t(k), length));
  }
  Points y(length, across[0][0]);
  for (int64_t k = 0; k < partLength; ++k) {
    auto sample = [&](int64_t part) { return across[k][part]; };
    for (auto [r, z] : llvm::enumerate(butterfly(parts, sample, sign)))
      y[r * partLength + k] = z;
  }
  return y;
}

} // namespace kina::expand
