// Ops that place data on a device.

include "core/Base.td"

def Kina_TransferOp : Kina_Op<"transfer", [Pure]> {
  let summary = "Its input, in the device's memory or else in the host's";
  let arguments = (ins AnyRankedTensor:$input, UnitAttr:$to_device);
  let results = (outs AnyRankedTensor:$result);
}
