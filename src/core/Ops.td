// The ops that most of the compiler sees.

include "core/Base.td"

def Kina_YieldOp : Op<Kina_Dialect, "yield", [Pure, Terminator, ReturnLike]> {
  let summary = "Ends a region of a kina op";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

include "core/StructuredOps.td"
include "core/LinearAlgebraOps.td"
include "core/DerivativeOps.td"
include "core/EffectOps.td"
include "core/LoweredOps.td"
