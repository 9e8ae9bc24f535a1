// A resource holds a byte for each boolean.
// RUN: kina opt %s --torch-backend-to-tosa-backend-pipeline | FileCheck %s

// CHECK: dense<[true, false, true]>
func.func @main() -> !torch.vtensor<[3],i1> {
  %0 = torch.vtensor.literal(dense_resource<mask> : tensor<3xi1>) : !torch.vtensor<[3],i1>
  return %0 : !torch.vtensor<[3],i1>
}

{-# dialect_resources: {builtin: {mask: "0x01000000010001"}} #-}
