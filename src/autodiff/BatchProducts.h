#pragma once

#include "autodiff/Loop.h"

namespace kina::autodiff {

/// Where a counted loop adds a thin product to a large sum at every step, as for the weights of a
/// recurrent layer, records the factors instead and takes one product after the loop. Gives the
/// carry's final value, built at the builder's place, or null if that is still the loop's result.
Value batchProducts(Builder &b, Loop &loop, unsigned carry);

} // namespace kina::autodiff
