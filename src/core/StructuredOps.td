// Windows, indexing and ordering. Their regions compute on scalars and may capture outer values.
//
// A window op first spreads its input by the input dilation, then pads it (a negative amount cuts).
// Each result size is max(0, floor((padded - ((window - 1) * window dilation + 1)) / stride) + 1).

def Kina_ConvOp : Kina_Op<"conv", [Pure, SameOperandsAndResultElementType]> {
  let summary = "Grouped convolution over any number of spatial dimensions";
  let description = [{
    `input` is [batch, spatial..., group, in], `kernel` is [spatial..., in, group, out] and the
    result is [batch, spatial..., group, out]. The kernel is not reversed, and padding is zero.
    Other layouts and element types are transposes, reshapes and casts around this op, which cost
    nothing once fused. Each attribute has one entry for each spatial dimension.
  }];
  let arguments = (ins AnyRankedTensor:$input, AnyRankedTensor:$kernel,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$low, DenseI64ArrayAttr:$high,
                       DenseI64ArrayAttr:$input_dilations, DenseI64ArrayAttr:$window_dilations);
  let results = (outs AnyRankedTensor:$result);
}

def Kina_ReduceWindowOp : Kina_RegionOp<"reduce_window", [SameVariadicOperandSize]> {
  let summary = "Reduces each window of its inputs";
  let description = [{
    `inits` are rank-0 tensors: each is both the start of its reductions and the padding. The body
    takes the accumulators, then the elements. Each attribute has one entry for each dimension.
  }];
  let arguments = (ins Tensors:$inputs, Tensors:$inits, DenseI64ArrayAttr:$window,
                       DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$low, DenseI64ArrayAttr:$high,
                       DenseI64ArrayAttr:$input_dilations, DenseI64ArrayAttr:$window_dilations);
  let results = (outs Tensors:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `(` $inputs `)` `from` `(` $inits `)` $body attr-dict `:`
    `(` type($inputs) `)` `,` `(` type($inits) `)` `->` type($results)
  }];
}

def Kina_SelectAndScatterOp : Kina_RegionOp<"select_and_scatter"> {
  let summary = "Sends each element of `source` to the chosen place in its window of `input`";
  let description = [{
    Each window is read in row-major order, skipping padding; `select(chosen, next)` is true to keep
    the chosen element. The result has the input's sizes and starts as the rank-0 `init`;
    `scatter(old, source element)` gives an element's new value.
  }];
  let arguments = (ins AnyRankedTensor:$input, AnyRankedTensor:$source, AnyRankedTensor:$init,
                       DenseI64ArrayAttr:$window, DenseI64ArrayAttr:$strides,
                       DenseI64ArrayAttr:$low, DenseI64ArrayAttr:$high);
  let results = (outs AnyRankedTensor:$result);
  let regions = (region SizedRegion<1>:$select, SizedRegion<1>:$scatter);
}

def Kina_GatherOp : Op<Kina_Dialect, "gather", [Pure]> {
  let summary = "Indexes some dimensions of a tensor with tensors";
  let description = [{
    `indices` are one or more like-shaped tensors of `index`, one for each of the increasing `axes`.
    The result's dimensions are theirs, then the source's other dimensions. An index is clamped
    into range, and an empty axis gives zeros. Batch and window dimensions are iotas in the index
    tensors, which are never stored.
  }];
  let arguments = (ins AnyRankedTensor:$source, Tensors:$indices, DenseI64ArrayAttr:$axes);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$source `[` $indices `]` attr-dict `:` functional-type(operands, results)";
}

def Kina_ScatterOp : Kina_GroupedOp<"scatter", [RecursiveMemoryEffects]> {
  let summary = "Combines updates into the places that a gather would read";
  let description = [{
    `indices`, `axes` and the shape of `updates` are as for `kina.gather`. Updates apply in
    row-major order, and one with an index out of range is skipped. The body takes the old elements,
    then the updates.
  }];
  let arguments = (ins Tensors:$targets, Tensors:$indices, Tensors:$updates,
                       DenseI64ArrayAttr:$axes);
  let results = (outs Tensors:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = [{
    `(` $updates `)` `into` `(` $targets `)` `[` $indices `]` $body attr-dict `:`
    `(` type($updates) `)` `,` `(` type($targets) `)` `,` `(` type($indices) `)` `->` type($results)
  }];
}

def Kina_SortOp : Kina_RegionOp<"sort"> {
  let summary = "Sorts like-shaped tensors together along one dimension, stably";
  let description = [{
    The body takes every input's left element, then every input's right element, and is true when
    the left ones go strictly first.
  }];
  let arguments = (ins Tensors:$inputs, I64Attr:$axis);
  let results = (outs Tensors:$results);
  let regions = (region SizedRegion<1>:$body);
}

def Kina_ScanOp : Kina_RegionOp<"scan"> {
  let summary = "Inclusive cumulative reduction along one dimension";
  let description = [{
    The first result element (the last, when `reverse`) is the input's. The body takes the
    accumulators, then the elements.
  }];
  let arguments = (ins Tensors:$inputs, I64Attr:$axis, UnitAttr:$reverse);
  let results = (outs Tensors:$results);
  let regions = (region SizedRegion<1>:$body);
}
