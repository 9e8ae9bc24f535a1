// Ops that place data on a device.

include "core/Base.td"

def Kina_TransferOp : Kina_Op<"transfer", [Pure, AllTypesMatch<["input", "result"]>]> {
  let summary = "Its input, in the device's memory or else in the host's";
  let description = [{
    It changes no value. It decides where the ops around it run: see `core/Placement.h`.
  }];
  let arguments = (ins AnyRankedTensor:$input, UnitAttr:$to_device);
  let results = (outs AnyRankedTensor:$result);
}
