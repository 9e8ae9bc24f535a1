// RUN: kina opt %s --kina-import --kina-optimize --verify-each | FileCheck %s

// JAX carries weights through its loops. They are still packed just once.
// CHECK-LABEL: func.func private @recurrent.initialize
// CHECK-SAME: -> tensor<256x256xf32, #kina.panels<dim = 0
// CHECK-LABEL: func.func @recurrent
// CHECK-NOT: tensor.empty() {{.*}}panels
func.func @recurrent(%w: tensor<256x256xf32> {kina.constant}, %x: tensor<256xf32>, %steps: tensor<i32>) -> tensor<256xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %result:3 = stablehlo.while(%i = %zero, %weights = %w, %h = %x) : tensor<i32>, tensor<256x256xf32>, tensor<256xf32>
  cond {
    %0 = stablehlo.compare LT, %i, %steps : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %0 : tensor<i1>
  } do {
    %0 = stablehlo.add %i, %one : tensor<i32>
    %1 = stablehlo.dot_general %h, %weights, contracting_dims = [0] x [0] : (tensor<256xf32>, tensor<256x256xf32>) -> tensor<256xf32>
    stablehlo.return %0, %weights, %1 : tensor<i32>, tensor<256x256xf32>, tensor<256xf32>
  }
  return %result#2 : tensor<256xf32>
}

// The root is kept; its far larger broadcast is not.
// CHECK-LABEL: func.func private @scale.initialize
// CHECK-SAME: -> tensor<1000xf32>
// CHECK: math.rsqrt
// CHECK-LABEL: func.func @scale
// CHECK-NOT: math.rsqrt
func.func @scale(%variance: tensor<1000xf32> {kina.constant}, %x: tensor<4000x1000xf32>) -> tensor<4000x1000xf32> {
  %0 = stablehlo.rsqrt %variance : tensor<1000xf32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [1] : (tensor<1000xf32>) -> tensor<4000x1000xf32>
  %2 = stablehlo.multiply %x, %1 : tensor<4000x1000xf32>
  return %2 : tensor<4000x1000xf32>
}
