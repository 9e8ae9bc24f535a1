// Ops whose order matters. Those with effects are never dropped, merged, reordered or repeated.

def Kina_BarrierOp : Kina_Op<"barrier", [Pure]> {
  let summary = "Its inputs, which no rewrite sees through: recomputed work stays recomputed";
  let arguments = (ins Variadic<AnyType>:$inputs);
  let results = (outs Variadic<AnyType>:$results);
}

def Kina_AssertOp : Op<Kina_Dialect, "assert", [MemoryEffects<[MemWrite]>]> {
  let summary = "Ends the call with an error unless `condition` holds";
  let description = [{ `{0}`, `{1}`, ... in the message stand for `values`. }];
  let arguments = (ins I1:$condition, StrAttr:$message, Variadic<Index>:$values);
  let assemblyFormat = "$condition `,` $message (`(` $values^ `)`)? attr-dict";
}

def Kina_PrintOp : Kina_Op<"print", [MemoryEffects<[MemWrite]>]> {
  let summary = "Prints one line: `texts[0]`, `values[0]`, `texts[1]`, ..., with nothing between";
  let description = [{
    There is one more text than values. A rank-0 value prints as its number, any other as a result
    of `kina run` does.
  }];
  let arguments = (ins Tensors:$values, StrArrayAttr:$texts, DenseBoolArrayAttr:$is_unsigned);
}

def Kina_LoadOp : Op<Kina_Dialect, "load", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Reads statically shaped tensors from an npy or safetensors file";
  let description = [{
    `names` are ignored for npy. With `once`, the results are constants: the file is read before the
    first call and not again.
  }];
  let arguments = (ins StrAttr:$path, StrArrayAttr:$names, DenseBoolArrayAttr:$is_unsigned,
                       UnitAttr:$once);
  let results = (outs Tensors:$results);
  let assemblyFormat = "$path attr-dict `:` type($results)";
}

def Kina_SaveOp : Kina_Op<"save", [MemoryEffects<[MemWrite]>]> {
  let summary = "Replaces an npy or safetensors file, atomically";
  let arguments = (ins Tensors:$values, StrAttr:$path, StrArrayAttr:$names,
                       DenseBoolArrayAttr:$is_unsigned);
}
