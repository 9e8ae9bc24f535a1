#include "interp/Scalar.h"

#include <cmath>

namespace kina::interp {

std::optional<Format> Format::of(Type type) {
  Format format;
  if (type.isIndex())
    return format;
  if (auto complex = dyn_cast<ComplexType>(type)) {
    type = complex.getElementType();
    format.hasTwoParts = true;
  }
  if (isa<Float8E4M3FNType, Float8E5M2Type, Float16Type, BFloat16Type, Float32Type, Float64Type>(
          type)) {
    const llvm::fltSemantics &semantics = cast<FloatType>(type).getFloatSemantics();
    format.kind = type.isF32() ? Kind::Single : type.isF64() ? Kind::Double : Kind::Small;
    format.fractionWidth = APFloat::semanticsPrecision(semantics) - 1;
    format.minExponent = APFloat::semanticsMinExponent(semantics);
    format.hasInfinity = APFloat::semanticsHasInf(semantics);
  } else if (!isa<IntegerType>(type) || format.hasTwoParts) {
    return std::nullopt;
  }
  unsigned width = type.getIntOrFloatBitWidth();
  if (width == 0 || width > 64)
    return std::nullopt;
  format.width = width;
  format.bytes = std::bit_ceil((width + 7) / 8) * (format.hasTwoParts ? 2 : 1);
  return format;
}

double Format::smallestNormal() const { return std::ldexp(1.0, minExponent); }

uint64_t Format::overflowBits() const {
  return signBit() - (hasInfinity ? uint64_t(1) << fractionWidth : 1);
}

double Format::decodeSmall(uint64_t bits) const {
  double sign = bits & signBit() ? -1 : 1;
  uint64_t magnitude = bits & (signBit() - 1);
  if (magnitude >= overflowBits())
    return std::copysign(hasInfinity && magnitude == overflowBits() ? INFINITY : NAN, sign);
  uint64_t binade = std::max<uint64_t>(magnitude >> fractionWidth, 1) - 1;
  auto significand = static_cast<double>(magnitude - (binade << fractionWidth));
  return sign * std::ldexp(significand, minExponent + static_cast<int>(binade) - fractionWidth);
}

uint64_t Format::encodeSmall(double value) const {
  uint64_t sign = std::signbit(value) ? signBit() : 0;
  if (std::isnan(value))
    return sign | overflowBits() | uint64_t(1) << (fractionWidth - 1);
  if (std::isinf(value))
    return sign | overflowBits();
  int exponent = value == 0 ? minExponent : std::max<int>(std::ilogb(value), minExponent);
  auto significand =
      static_cast<uint64_t>(std::nearbyint(std::ldexp(std::abs(value), fractionWidth - exponent)));
  // The significand's leading one, and any carry out of the rounding, add to the exponent field.
  uint64_t magnitude = (uint64_t(exponent - minExponent) << fractionWidth) + significand;
  return sign | std::min(magnitude, overflowBits());
}

Scalar Format::fromMagnitude(uint64_t magnitude, bool isNegative) const {
  // Bits that double would round away are folded into one that it keeps.
  constexpr uint64_t kLowBits = (1 << 11) - 1;
  if (kind != Kind::Double && magnitude >> 53 && (magnitude & kLowBits))
    magnitude = (magnitude & ~kLowBits) | (kLowBits + 1);
  auto value = static_cast<double>(magnitude);
  return fromReal(isNegative ? -value : value);
}

Scalar scalarOf(Attribute attribute, Format format) {
  if (auto parts = dyn_cast<ArrayAttr>(attribute))
    return format.fromParts(scalarOf(parts[0], format), scalarOf(parts[1], format));
  if (auto real = dyn_cast<FloatAttr>(attribute))
    return {real.getValue().bitcastToAPInt().getZExtValue()};
  return {cast<IntegerAttr>(attribute).getValue().getZExtValue()};
}

} // namespace kina::interp
