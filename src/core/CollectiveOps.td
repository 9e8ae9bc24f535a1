// Ops that exchange data between the ranks of a job. Every rank runs the same program.

include "core/Base.td"

def Kina_RankOp : Op<Kina_Dialect, "rank", [Pure]> {
  let summary = "This rank's number in the job, from 0";
  let results = (outs Index:$result);
  let builders = [OpBuilder<(ins), [{ $_state.addTypes($_builder.getIndexType()); }]>];
  let assemblyFormat = "attr-dict";
}

def Kina_RankCountOp : Op<Kina_Dialect, "rank_count", [Pure]> {
  let summary = "How many ranks the job has";
  let results = (outs Index:$result);
  let builders = [OpBuilder<(ins), [{ $_state.addTypes($_builder.getIndexType()); }]>];
  let assemblyFormat = "attr-dict";
}

def RankGroups : TypedArrayAttrBase<DenseI64ArrayAttr, "lists of ranks">;

// Each group exchanges apart, its members in the order listed, and together the groups hold every
// rank once. The members' inputs have one shape. Like IO, a collective that has the attribute
// `once` belongs to the initialiser.
class Kina_CollectiveOp<string mnemonic, Attr groupsAttr = RankGroups>
    : Kina_Op<mnemonic, [MemoryEffects<[MemRead, MemWrite]>]> {
  let arguments = (ins AnyRankedTensor:$input, groupsAttr:$groups);
  let results = (outs AnyRankedTensor:$result);
  let hasVerifier = 1;
}

def Kina_AllSumOp : Kina_CollectiveOp<"all_sum", OptionalAttr<RankGroups>> {
  let summary = "The sum of the members' inputs";
  let description = [{
    Without `groups`, the group is the whole job, whatever its size. Elements have 32 bits or more.
    Any other reduction is an exchange followed by plain code.
  }];
}

def Kina_AllGatherOp : Kina_CollectiveOp<"all_gather"> {
  let summary = "The members' inputs, stacked along a new first dimension";
}

def Kina_ReduceScatterOp : Kina_CollectiveOp<"reduce_scatter"> {
  let summary = "Member i gets the sum of the members' `input[i]`; elements have 32 bits or more";
}

def Kina_AllToAllOp : Kina_CollectiveOp<"all_to_all"> {
  let summary = "Member i's `result[j]` is member j's `input[i]`";
}

def Kina_BroadcastOp : Kina_CollectiveOp<"broadcast"> {
  let summary = "The first member's input";
}

def Kina_PermuteOp : Kina_CollectiveOp<"permute"> {
  let summary = "The input of the rank that sends to this one, or zeros if none does";
  let description = [{
    Here each of `groups` is a source and a target. No rank is twice a source or twice a target.
  }];
}
