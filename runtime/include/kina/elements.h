/* The element types and sizes of tensors. C99. */
#ifndef KINA_ELEMENTS_H
#define KINA_ELEMENTS_H

#include <stdint.h>

/* Stands for a size that is known only at the call. */
#define KINA_DYNAMIC (-1)

/* i1 takes a byte (0 or 1). 4-bit types are two to a byte, low nibble first. */
typedef enum kina_element_type {
  KINA_I1,
  KINA_I4,
  KINA_I8,
  KINA_I16,
  KINA_I32,
  KINA_I64,
  KINA_U4,
  KINA_U8,
  KINA_U16,
  KINA_U32,
  KINA_U64,
  KINA_F8E4M3FN,
  KINA_F8E5M2,
  KINA_F16,
  KINA_BF16,
  KINA_F32,
  KINA_F64,
  KINA_COMPLEX_F32,
  KINA_COMPLEX_F64
} kina_element_type;

#endif
