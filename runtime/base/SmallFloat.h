// Floats of 16 bits and fewer, in software.
#pragma once

#include <stdint.h>

namespace kina::rt {

struct SmallFloat {
  int exponentBits;
  int fractionBits;
  /// Without infinities, the top exponent holds numbers too, and only all ones is NaN.
  bool hasInfinity = true;

  constexpr int bias() const { return (1 << (exponentBits - 1)) - 1; }

  static constexpr double powerOfTwo(int exponent) {
    return __builtin_bit_cast(double, uint64_t(exponent + 1023) << 52);
  }

  constexpr double decode(uint32_t bits) const {
    uint32_t fractionMask = (1U << fractionBits) - 1, topExponent = (1U << exponentBits) - 1;
    uint32_t fraction = bits & fractionMask, exponent = (bits >> fractionBits) & topExponent;
    double magnitude;
    if (exponent == topExponent && (hasInfinity || fraction == fractionMask))
      magnitude = fraction == 0 ? __builtin_inf() : __builtin_nan("");
    else if (exponent == 0)
      magnitude = fraction * powerOfTwo(1 - bias() - fractionBits);
    else
      magnitude = (fraction + fractionMask + 1) * powerOfTwo(int(exponent) - bias() - fractionBits);
    return (bits >> (exponentBits + fractionBits)) & 1 ? -magnitude : magnitude;
  }

  /// Rounds to nearest, ties to even. Only for formats that have infinities.
  constexpr uint32_t encode(double value) const {
    uint64_t bits = __builtin_bit_cast(uint64_t, value);
    uint32_t sign = uint32_t(bits >> 63) << (exponentBits + fractionBits);
    uint32_t infinity = ((1U << exponentBits) - 1) << fractionBits;
    if (__builtin_isnan(value))
      return sign | infinity | (1U << (fractionBits - 1));
    int exponent = int((bits >> 52) & 0x7ff) - 1023 + bias();
    int dropped = 52 - fractionBits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 53)
      return sign;
    uint64_t significand = (bits & ((uint64_t(1) << 52) - 1)) | (uint64_t(1) << 52);
    uint64_t half = uint64_t(1) << (dropped - 1);
    uint64_t rounded = (significand + half - 1 + ((significand >> dropped) & 1)) >> dropped;
    // The leading one adds to the exponent, and so does a carry out of the fraction.
    uint64_t magnitude = (uint64_t(exponent < 1 ? 0 : exponent - 1) << fractionBits) + rounded;
    return sign | (magnitude < infinity ? uint32_t(magnitude) : infinity);
  }
};

inline constexpr SmallFloat kF16{5, 10}, kBF16{8, 7}, kF8E5M2{5, 2}, kF8E4M3FN{4, 3, false};

} // namespace kina::rt
