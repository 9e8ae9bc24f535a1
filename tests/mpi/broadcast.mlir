// A module that declares no counts has as many replicas as its groups name.
// RUN: %mpirun -n 2 kina run %s --input='2xf32=1 2' --grad=0 --verify | FileCheck %s

// Replica r has y = (r + 1) * x. Its results are (r + 2) times replica 0's y, and replica 1's y. So
// the x of replica 0 gets a gradient of 2 + 3 from the first results, and none from the second.
// CHECK: 2xf32=2 4
// CHECK-NEXT: 2xf32=2 4
// CHECK-NEXT: 2xf32=5 5
func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %id = stablehlo.replica_id : tensor<ui32>
  %real = stablehlo.convert %id : (tensor<ui32>) -> tensor<f32>
  %r = stablehlo.broadcast_in_dim %real, dims = [] : (tensor<f32>) -> tensor<2xf32>
  %one = stablehlo.constant dense<1.0> : tensor<2xf32>
  %r1 = stablehlo.add %r, %one : tensor<2xf32>
  %r2 = stablehlo.add %r1, %one : tensor<2xf32>
  %y = stablehlo.multiply %x, %r1 : tensor<2xf32>
  %first = "stablehlo.collective_broadcast"(%y) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}
      : (tensor<2xf32>) -> tensor<2xf32>
  %last = "stablehlo.collective_broadcast"(%y) {replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>}
      : (tensor<2xf32>) -> tensor<2xf32>
  %scaled = stablehlo.multiply %first, %r2 : tensor<2xf32>
  return %scaled, %last : tensor<2xf32>, tensor<2xf32>
}
// REQUIRES: mpirun
