// Requests to, and hints for, the derivative pass. None of them is left after it. Their regions
// compute on tensors and may capture outer values.

def Kina_DifferentiateOp : Kina_GroupedOp<"differentiate", [RecursiveMemoryEffects]> {
  let summary = "Runs its body and differentiates it with respect to `primals`";
  let description = [{
    The body takes the primals, which are float or complex tensors; captured values count as
    constants. It yields `output_count` float or complex outputs, then any auxiliary values.
    The results are all that it yields, followed by

    - in reverse mode, one gradient for each primal. `seeds` has one cotangent for each output, or
      is empty for all ones;
    - in `forward` mode, one tangent for each output. `seeds` has one tangent for each primal.
  }];
  let arguments = (ins Tensors:$primals, Tensors:$seeds, I64Attr:$output_count, UnitAttr:$forward);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `(` $primals `)` `seeds` `(` $seeds `)` $body attr-dict `:`
    `(` type($primals) `)` (`,` `(` type($seeds)^ `)`)? `->` `(` type($results) `)`
  }];
}

def Kina_CheckpointOp : Kina_RegionOp<"checkpoint"> {
  let summary = "Runs its body on `inputs`; reverse mode recomputes it rather than storing";
  let arguments = (ins Variadic<AnyType>:$inputs);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$body);
}

def Kina_CustomGradientOp : Kina_RegionOp<"custom_gradient"> {
  let summary = "Runs `body` on `inputs`, with `rule` as its reverse derivative";
  let description = [{
    `rule` takes the inputs, the results and one cotangent for each float or complex result. It
    yields one gradient for each float or complex input.
  }];
  let arguments = (ins Variadic<AnyType>:$inputs);
  let results = (outs Variadic<AnyType>:$results);
  let regions = (region SizedRegion<1>:$body, SizedRegion<1>:$rule);
}

def Kina_StopGradientOp : Kina_Op<"stop_gradient", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Its input, with a derivative of zero";
  let arguments = (ins AnyType:$input);
  let results = (outs AnyType:$result);
}
