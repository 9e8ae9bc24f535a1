// A resource holds whole bytes for each element, in every dialect.
// RUN: kina run %s --target=ref | FileCheck %s
// RUN: sed 's/2xi8/3xi8/g; s/0x010000000509/0x0100000005/' %s | %exits 1 kina check - 2>&1 | FileCheck %s --check-prefix=SHORT

// CHECK-COUNT-4: 3xi1=1 0 1
// CHECK-NEXT: 2xi8=5 9
// SHORT: has a resource that is missing or of the wrong size
func.func @main() -> (tensor<3xi1>, tensor<3xi1>, tensor<3xi1>, !torch.vtensor<[3],i1>, tensor<2xi8>) {
  %0 = arith.constant dense_resource<mask> : tensor<3xi1>
  %1 = stablehlo.constant dense_resource<mask> : tensor<3xi1>
  %2 = "tosa.const"() {values = dense_resource<mask> : tensor<3xi1>} : () -> tensor<3xi1>
  %3 = torch.vtensor.literal(dense_resource<mask> : tensor<3xi1>) : !torch.vtensor<[3],i1>
  %4 = arith.constant dense_resource<bytes> : tensor<2xi8>
  return %0, %1, %2, %3, %4 : tensor<3xi1>, tensor<3xi1>, tensor<3xi1>, !torch.vtensor<[3],i1>, tensor<2xi8>
}

{-# dialect_resources: {builtin: {mask: "0x01000000010001", bytes: "0x010000000509"}} #-}
