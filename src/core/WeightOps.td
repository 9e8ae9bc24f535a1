// What `optimize` makes of weights, beyond their panels. Neither op is legal in core IR.

include "core/Base.td"

def Kina_DequantizeOp : Kina_GroupedOp<"dequantize", [Pure]> {
  let summary = "An f32 operand of a contraction, which is never stored: its tile reads the parts";
  let description = [{
    The result's last dimension is the contraction's depth, and is cut into groups of equal size.
    The other operands have the result's leading dimensions, and last its words or its groups.

        result[..., k] = (field - centre - zeros[..., g]) * scales[..., g] + offsets[..., g]

    The fields are unsigned, and `words` holds `32 / bits` of them in each i32. Bytes are in order.
    Four-bit fields 0 to 3 are the low halves of a word's bytes, and 4 to 7 the high halves, so a
    mask turns a word into bytes that are in order. `zeros` are unsigned bytes. Weights have
    panels, in every operand and in the result.

    A field of 5 or 6 bits has its low four in `words`, and the rest in `high`. A word of that serves
    32 or 16 fields: its byte j has their bits for fields j, 4 + j and so on, from the lowest up.

    With `block_scales`, `scales` are signed bytes, and each is multiplied by the float that a block
    of neighbouring groups shares. So are `offsets`, with `block_offsets`.

    With `sums`, the operand is a product's rows. Its fields are signed bytes, which take 16 `bits`
    each if the dot instruction wants that. `sums` has their total in each group, which the
    weights' centre and zeros multiply.
  }];
  let arguments = (ins AnyRankedTensor:$words, Optional<AnyRankedTensor>:$scales,
                       Optional<AnyRankedTensor>:$zeros, Optional<AnyRankedTensor>:$offsets,
                       Optional<AnyRankedTensor>:$sums, Optional<AnyRankedTensor>:$high,
                       Optional<AnyRankedTensor>:$block_scales,
                       Optional<AnyRankedTensor>:$block_offsets, I64Attr:$bits, I64Attr:$centre,
                       I64Attr:$group_size);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $words (`scales` $scales^)? (`zeros` $zeros^)? (`offsets` $offsets^)? (`sums` $sums^)?
    (`high` $high^)? (`block_scales` $block_scales^)? (`block_offsets` $block_offsets^)? attr-dict
    `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// How many neighbours along the depth share each element of an operand.
    int64_t fieldsOf(Value part) {
      return getType().getShape().back() / cast<ShapedType>(part.getType()).getShape().back();
    }
  }];
}

def Kina_RowOp : Kina_Op<"row", [Pure]> {
  let summary = "The memory of one row of a table, as another type of that size";
  let description = [{
    Nothing is copied, so by the time it is planned, the table must be an argument.
  }];
  let arguments = (ins AnyRankedTensor:$table, Index:$index);
  let results = (outs AnyRankedTensor:$result);
}
