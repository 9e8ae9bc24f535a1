// Puts a rule in the place of the derivative of code that is already built.
#pragma once

#include "core/Builder.h"

namespace kina {

/// String attribute on a `kina.custom_gradient`: the error for a derivative that needs its rule.
constexpr llvm::StringLiteral kRefusalAttr = "kina.refusal";
/// Unit attribute on the `kina.custom_gradient` that `isUnderDerivative` builds.
constexpr llvm::StringLiteral kDerivativeTestAttr = "kina.derivative_test";

bool hasInexactElements(Value value);

/// Gives a gradient for each input, of that input's type.
using GradientFn =
    function_ref<FailureOr<SmallVector<Value>>(ValueRange inputs, ValueRange cotangents)>;

/// Makes `rule` the way from `inputs` to the float and complex ones of `results`, which it
/// replaces. Those must have been computed from inputs whose gradients are stopped.
FailureOr<CustomGradientOp> attachGradient(Builder &b, ValueRange inputs,
                                           MutableArrayRef<Value> results, GradientFn rule);

/// Makes any derivative from `inputs` to `results` an error, even one that their code says is zero.
void refuseGradient(Builder &b, ValueRange inputs, MutableArrayRef<Value> results,
                    const Twine &message);

/// An i1 that is false, until a derivative is taken by something that one of `inputs` depends on.
Value isUnderDerivative(Builder &b, ValueRange inputs);

} // namespace kina
