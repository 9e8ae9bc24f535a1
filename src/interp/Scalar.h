// Scalars as raw bits, so that moving one never changes it, and their conversion to host numbers.
#pragma once

#include "support/Mlir.h"

#include <bit>
#include <complex>

namespace kina::interp {

using Complex = std::complex<double>;

/// An element's bytes as they lie in memory, extended with zeros.
struct Scalar {
  uint64_t bits = 0;
  /// The imaginary part of a complex<f64>.
  uint64_t upper = 0;
};

/// How the bits of one element type are read. Floats are computed in double and rounded once, which
/// is exact for `+ - * /` and square roots.
class Format {
public:
  Format() = default;
  /// Nothing for a type that core IR does not have.
  static std::optional<Format> of(Type type);

  /// Of a number, or of one part of a complex number.
  unsigned bitWidth() const { return width; }
  unsigned byteCount() const { return bytes; }
  bool isComplex() const { return hasTwoParts; }
  bool isInteger() const { return kind == Kind::Integer; }
  bool isSingle() const { return kind == Kind::Single; }
  uint64_t signBit() const { return uint64_t(1) << (width - 1); }

  int64_t toSigned(Scalar value) const { return llvm::SignExtend64(value.bits, width); }
  /// Wraps around.
  Scalar fromInteger(uint64_t value) const { return {value & (~uint64_t(0) >> (64 - width))}; }

  double toReal(Scalar value) const {
    if (kind == Kind::Single)
      return std::bit_cast<float>(static_cast<uint32_t>(value.bits));
    return kind == Kind::Double ? std::bit_cast<double>(value.bits) : decodeSmall(value.bits);
  }
  /// Rounds to nearest, ties to even.
  Scalar fromReal(double value) const {
    if (kind == Kind::Single)
      return {std::bit_cast<uint32_t>(static_cast<float>(value))};
    return {kind == Kind::Double ? std::bit_cast<uint64_t>(value) : encodeSmall(value)};
  }
  /// The float nearest to an integer, which a detour through double could miss.
  Scalar fromMagnitude(uint64_t magnitude, bool isNegative) const;
  double smallestNormal() const;

  Scalar realPart(Scalar value) const { return fromInteger(value.bits); }
  Scalar imaginaryPart(Scalar value) const {
    return {width == 64 ? value.upper : value.bits >> width};
  }
  Scalar fromParts(Scalar real, Scalar imaginary) const {
    return width == 64 ? Scalar{real.bits, imaginary.bits}
                       : Scalar{real.bits | imaginary.bits << width};
  }
  Complex toComplex(Scalar value) const {
    return {toReal(realPart(value)), toReal(imaginaryPart(value))};
  }
  Scalar fromComplex(Complex value) const {
    return fromParts(fromReal(value.real()), fromReal(value.imag()));
  }

private:
  enum class Kind : uint8_t { Integer, Small, Single, Double };

  double decodeSmall(uint64_t bits) const;
  uint64_t encodeSmall(double value) const;
  /// The bits just above the largest finite number: infinity, or NaN in a type without one.
  uint64_t overflowBits() const;

  Kind kind = Kind::Integer;
  uint8_t width = 64;
  uint8_t bytes = 8;
  uint8_t fractionWidth = 0;
  int16_t minExponent = 0;
  bool hasInfinity = true;
  bool hasTwoParts = false;
};

/// The value of an integer or float attribute, or of a pair of floats.
Scalar scalarOf(Attribute attribute, Format format);

} // namespace kina::interp
