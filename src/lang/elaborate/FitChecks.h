// An integer constant must fit the type that it takes. Where only the run knows it, as with a
// dynamic size, the run checks that.
//
// A check has an effect, so it would keep an unused value alive and turn a `map` into a loop. The
// elaborator therefore only marks the value, with a pure op, and the checks come last:
//
//   marked:   %m = arith.ori %n, %n {kina.must_fit = U8};   truncate %m
//   checked:  assert 0 <= %n <= 255;   truncate %n
#pragma once

#include "lang/elaborate/Term.h"

namespace kina::lang {

/// Gives `wide`, an `index` or an i64, with a mark if `element` may not hold it. In the body of a
/// generic, `wide` must be the element of an input.
Value mustFit(Builder &b, Value wide, Element element);

/// Turns each mark into a check.
void checkFits(ModuleOp module);

} // namespace kina::lang
