// RUN: kina opt %s --kina-optimize --verify-each | FileCheck %s

// CHECK-LABEL: @tiny_state
// CHECK: scf.for {{.*}} -> (f32, f32, f32) {
// CHECK-NOT: tensor
// CHECK-COUNT-3: math.exp
// CHECK-NEXT: scf.yield
func.func @tiny_state(%x: tensor<1x3xf32>) -> tensor<1x3xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %result = scf.for %i = %c0 to %c9 step %c1 iter_args(%state = %x) -> tensor<1x3xf32> {
    %0 = linalg.exp ins(%state : tensor<1x3xf32>) outs(%state : tensor<1x3xf32>) -> tensor<1x3xf32>
    scf.yield %0 : tensor<1x3xf32>
  }
  return %result : tensor<1x3xf32>
}
