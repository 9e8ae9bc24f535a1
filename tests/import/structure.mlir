// The forms that later passes depend on for their speed.
// RUN: kina opt %s --kina-import | FileCheck %s

module attributes {jax.uses_shape_polymorphism = true} {

// The weights are not carried, and the wrapped and clamped index is the induction variable.
// CHECK-LABEL: @counted_loop
// CHECK: scf.for %[[I:.*]] = %c0 to %c4 step %c1 iter_args(%{{[a-z0-9]+}} = %arg1) -> (tensor<1xf32>)
// CHECK-NEXT: tensor.extract_slice %arg0[%[[I]]]
func.func @counted_loop(%w: tensor<4xf32>, %h: tensor<1xf32>) -> tensor<1xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %four = stablehlo.constant dense<4> : tensor<i32>
  %0:3 = stablehlo.while(%v = %w, %i = %zero, %s = %h) : tensor<4xf32>, tensor<i32>, tensor<1xf32>
  cond {
    %more = stablehlo.compare LT, %i, %four : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %negative = stablehlo.compare LT, %i, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
    %wrapped = stablehlo.add %i, %four : tensor<i32>
    %at = stablehlo.select %negative, %wrapped, %i : tensor<i1>, tensor<i32>
    %row = stablehlo.dynamic_slice %v, %at, sizes = [1] : (tensor<4xf32>, tensor<i32>) -> tensor<1xf32>
    %sum = stablehlo.add %s, %row : tensor<1xf32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %v, %next, %sum : tensor<4xf32>, tensor<i32>, tensor<1xf32>
  }
  return %0#2 : tensor<1xf32>
}

// CHECK-LABEL: @cumulative_sum
// CHECK: kina.scan
// CHECK: axis = 0 : i64, reverse
func.func @cumulative_sum(%x: tensor<5xf32>) -> tensor<5xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = "stablehlo.reduce_window"(%x, %zero)
      <{window_dimensions = array<i64: 5>, padding = dense<[[0, 4]]> : tensor<1x2xi64>}> ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %sum = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %sum : tensor<f32>
  }) : (tensor<5xf32>, tensor<f32>) -> tensor<5xf32>
  return %0 : tensor<5xf32>
}

// A size that passes through a shape tensor is still the argument's, so nothing is compared.
// CHECK-LABEL: @symbolic_broadcast
// CHECK: %[[N:.*]] = tensor.dim %arg0
// CHECK-NOT: cmpi eq
// CHECK: tensor.empty(%[[N]]) : tensor<?x8xf32>
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0 :
func.func @symbolic_broadcast(%x: tensor<?xf32>) -> tensor<?x8xf32> {
  %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
  %rows = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
  %columns = stablehlo.constant dense<8> : tensor<1xi32>
  %shape = stablehlo.concatenate %rows, %columns, dim = 0
      : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %0 = stablehlo.dynamic_broadcast_in_dim %x, %shape, dims = [0]
      : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// CHECK-LABEL: @one_index_vector
// CHECK-NOT: kina.{{gather|scatter}}
// CHECK: tensor.extract_slice %arg0[2] [50] [1]
// CHECK: tensor.insert_slice %{{.*}} into %arg0[2] [50] [1]
func.func @one_index_vector(%x: tensor<60xf32>) -> tensor<60xf32> {
  %start = stablehlo.constant dense<2> : tensor<1xi32>
  %part = "stablehlo.gather"(%x, %start) <{slice_sizes = array<i64: 50>, dimension_numbers =
      #stablehlo.gather<offset_dims = [0], start_index_map = [0]>}>
      : (tensor<60xf32>, tensor<1xi32>) -> tensor<50xf32>
  %0 = "stablehlo.scatter"(%x, %start, %part) <{scatter_dimension_numbers =
      #stablehlo.scatter<update_window_dims = [0], scatter_dims_to_operand_dims = [0]>}> ({
  ^bb0(%old: tensor<f32>, %new: tensor<f32>):
    stablehlo.return %new : tensor<f32>
  }) : (tensor<60xf32>, tensor<1xi32>, tensor<50xf32>) -> tensor<60xf32>
  return %0 : tensor<60xf32>
}

// CHECK-LABEL: @signature
// CHECK-SAME: (%arg0: tensor<2xi8> {kina.unsigned}, %arg1: tensor<f32>) -> (tensor<2xi8> {kina.unsigned}, tensor<f32>)
func.func @signature(%t: tuple<tensor<2xui8>, !stablehlo.token>, %s: f32)
    -> (tuple<tensor<2xui8>, !stablehlo.token>, f32) {
  return %t, %s : tuple<tensor<2xui8>, !stablehlo.token>, f32
}

}
