// Ops that exchange data between the processes of a job.

include "core/Base.td"

def Kina_RankOp : Kina_Op<"rank", [Pure]> {
  let summary = "This process's number in the job";
  let results = (outs AnyRankedTensor:$result);
}
