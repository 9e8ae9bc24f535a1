// RUN: kina opt %s --torch-decompose-complex-ops | kina opt --torch-backend-to-tosa-backend-pipeline -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: mlir-opt %t.mlir --tosa-attach-target=profiles=pro_fp --tosa-validate=strict-op-spec-alignment
// RUN: kina compile %s --emit=tosa | FileCheck %s
// RUN: kina run %t.mlir '--input=1x2xf32=0 1.0986123' '--expected_output=1x2xf32=0.25 0.75'
// RUN: kina opt %s --torch-backend-to-tosa-backend-pipeline --mlir-print-ir-after-all 2>&1 | FileCheck %s --check-prefix=STEP

// CHECK: func.func @softmax(%[[X:.*]]: tensor<1x2xf32>) -> tensor<1x2xf32>
// CHECK-NEXT: %[[SHIFT:.*]] = "tosa.const"() <{values = dense<0> : tensor<1xi8>}>
// CHECK-NEXT: %[[MAX:.*]] = tosa.reduce_max %[[X]] {axis = 1 : i32}
// CHECK-NEXT: %[[SUB:.*]] = tosa.sub %[[X]], %[[MAX]]
// CHECK-NEXT: %[[EXP:.*]] = tosa.exp %[[SUB]]
// CHECK-NEXT: %[[SUM:.*]] = tosa.reduce_sum %[[EXP]] {axis = 1 : i32}
// CHECK-NEXT: %[[INVERSE:.*]] = tosa.reciprocal %[[SUM]]
// CHECK-NEXT: %[[RESULT:.*]] = tosa.mul %[[EXP]], %[[INVERSE]], %[[SHIFT]]
// CHECK-NEXT: return %[[RESULT]]

// STEP: IR Dump After ConvertTorchToTosa (convert-torch-to-tosa)
// STEP: torch_c.to_builtin_tensor
// STEP: torch_c.from_builtin_tensor
// STEP: IR Dump After {{.*}} (tosa-make-broadcastable)
// STEP: IR Dump After {{.*}} (canonicalize)
// STEP: IR Dump After {{.*}} (cse)
// STEP: IR Dump After FuncBackendTypeConversion (torch-func-backend-type-conversion)
// STEP: func.func @softmax(%{{.*}}: tensor<1x2xf32>)
// STEP: IR Dump After {{.*}} (canonicalize)
// STEP: IR Dump After FinalizingBackendTypeConversion (torch-finalizing-backend-type-conversion)
// STEP-NOT: torch_c
// STEP: IR Dump After VerifyTosaBackendContract (torch-verify-tosa-backend-contract)

func.func @softmax(%x: !torch.tensor<[1,2],f32>) -> !torch.tensor<[1,2],f32> {
  %none = torch.constant.none
  %last = torch.constant.int -1
  %0 = torch.aten.softmax.int %x, %last, %none : !torch.tensor<[1,2],f32>, !torch.int, !torch.none -> !torch.tensor<[1,2],f32>
  return %0 : !torch.tensor<[1,2],f32>
}
// REQUIRES: mlir-opt
