// Tensors as text: `2x3xf32=[1 2 3][4 5 6]`.
#pragma once

#include "formats/TensorView.h"

namespace kina::rt {

constexpr int64_t kDefaultElementLimit = 1024;

/// Element `index` of an integer tensor, extended to 64 bits as its signedness asks.
uint64_t integerAt(const TensorView &tensor, int64_t index);
/// Number `index` of a float tensor; a complex element counts as two.
double floatAt(const TensorView &tensor, int64_t index);

void printElement(FILE *stream, const TensorView &tensor, int64_t index);
/// Prints the type and at most `elementLimit` elements.
void printTensor(FILE *stream, const TensorView &tensor, int64_t elementLimit);
/// What a program's `print` does: `count` tensors between `count + 1` texts, and a newline.
void printLine(FILE *stream, const char *const *texts, const TensorView *tensors, size_t count);

} // namespace kina::rt
