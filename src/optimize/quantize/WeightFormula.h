// Reads the formula of one weight as `(q - zero) * scale + offset`, however it is spelled. Only q
// may change along the depth, and it must be an integer that a byte can hold.
//
//   bf16(f32(byte >> 4) - 8) * d * m      has q = byte >> 4 in [0, 15], zero 8 and scale d * m
#pragma once

#include "core/Builder.h"
#include "optimize/encode/Ranges.h"

namespace kina {

/// Those to bf16 or f16, on the way from q to the weight.
enum class Roundings { Keep, MayDrop };

class WeightFormula {
public:
  enum class Part { Zero, Scale, Offset };

  /// `weight` is a scalar in a generic's body.
  static std::optional<WeightFormula> match(Value weight, Roundings roundings,
                                            function_ref<bool(Value)> changesAlongDepth);

  /// The scalars that a part is made of. It has none if the formula lacks it.
  SmallVector<Value> sourcesOf(Part part) const;
  struct Product {
    arith::MulFOp op;
    bool isSubtracted;
  };
  /// The f32 product that a scale or an offset is. Its op is null if the part is anything else.
  Product productOf(Part part) const;
  /// Builds a part that the formula has, in f32. `copy` repeats a scalar of the body.
  Value build(Builder &b, Part part, function_ref<Value(Value)> copy) const;

  Value quantized;
  IntegerRange range{};
  /// Of the zero, which is always an integer.
  IntegerRange zeroRange{};

private:
  enum class Operator { Add, Subtract, Multiply, Divide };
  struct Adjustment {
    Operator what;
    Value by;
  };

  /// From q outwards. The first `zeroCount` make the zero.
  SmallVector<Adjustment> adjustments;
  size_t zeroCount = 0;
};

} // namespace kina
