#include "support/Signature.h"

namespace kina {

static std::optional<kina_element_type> integerTypeOf(unsigned width, bool isUnsigned) {
  switch (width) {
  case 1:
    return KINA_I1;
  case 4:
    return isUnsigned ? KINA_U4 : KINA_I4;
  case 8:
    return isUnsigned ? KINA_U8 : KINA_I8;
  case 16:
    return isUnsigned ? KINA_U16 : KINA_I16;
  case 32:
    return isUnsigned ? KINA_U32 : KINA_I32;
  case 64:
    return isUnsigned ? KINA_U64 : KINA_I64;
  default:
    return std::nullopt;
  }
}

std::optional<kina_element_type> elementTypeOf(Type type, bool isUnsigned) {
  if (type.isIndex())
    return KINA_I64;
  if (auto integer = dyn_cast<IntegerType>(type))
    return integerTypeOf(integer.getWidth(), isUnsigned || integer.isUnsigned());
  if (auto complex = dyn_cast<ComplexType>(type)) {
    if (complex.getElementType().isF32())
      return KINA_COMPLEX_F32;
    if (complex.getElementType().isF64())
      return KINA_COMPLEX_F64;
  }
  if (isa<Float8E4M3FNType>(type))
    return KINA_F8E4M3FN;
  if (isa<Float8E5M2Type>(type))
    return KINA_F8E5M2;
  if (type.isF16())
    return KINA_F16;
  if (type.isBF16())
    return KINA_BF16;
  if (type.isF32())
    return KINA_F32;
  if (type.isF64())
    return KINA_F64;
  return std::nullopt;
}

} // namespace kina
