// RUN: kina opt %s --split-input-file --verify-diagnostics --kina-import

func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error@+1 {{'stablehlo.outfeed' op is not supported}}
  %0 = "stablehlo.outfeed"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error@+1 {{calls @cusolver_getrf_ffi, which is not supported}}
  %0 = stablehlo.custom_call @cusolver_getrf_ffi(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// expected-error@+1 {{uses the type 'tensor<2xi2>', which is not supported}}
func.func @main(%x: tensor<2xi2>) {
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error@+1 {{needs 2 operands, but has 1}}
  %0 = stablehlo.add %x : tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>, %y: tensor<3xf32>) {
  // expected-error@+1 {{its operands must have the same shape, but 2 is not 3}}
  %0 = stablehlo.add %x, %y : (tensor<2xf32>, tensor<3xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<2xi32>, %y: tensor<2xui32>) {
  // expected-error@+1 {{needs operands of one element type}}
  %0 = stablehlo.divide %x, %y : (tensor<2xi32>, tensor<2xui32>) -> tensor<2xi32>
  return
}

// -----

func.func @main(%x: tensor<2xi32>) {
  // expected-error@+1 {{does not take elements of type 'i32'}}
  %0 = stablehlo.sine %x : tensor<2xi32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error@+1 {{declares its result as 'tensor<2x3xf32>', but it is 'tensor<3x2xf32>'}}
  %0 = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error@+1 {{needs a permutation of its operand's dimensions}}
  %0 = stablehlo.transpose %x, dims = [1, 1] : (tensor<2x3xf32>) -> tensor<3x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error@+1 {{has a malformed 'dimensions'}}
  %0 = "stablehlo.reverse"(%x) {dimensions = "all"} : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{a limit must not pass the operand's size, but 5 is more than 4}}
  %0 = stablehlo.slice %x [1:5] : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{the element count must not change, but 4 is not 6}}
  %0 = stablehlo.reshape %x : (tensor<4xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<2x3xf32>) {
  // expected-error@+1 {{batching and contracting dimensions must agree in size, but 3 is not 2}}
  %0 = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
      : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main(%x: tensor<1x4x3xf32>, %w: tensor<2x2x5xf32>) {
  // expected-error@+1 {{each group must have the kernel's input features, but 3 is not 2}}
  %0 = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {}
      : (tensor<1x4x3xf32>, tensor<2x2x5xf32>) -> tensor<1x3x5xf32>
  return
}

// -----

func.func @main(%x: tensor<4x3xf32>, %i: tensor<5x2xi32>) {
  // expected-error@+1 {{an index vector must be as long as start_index_map, but 2 is not 1}}
  %0 = "stablehlo.gather"(%x, %i) <{slice_sizes = array<i64: 1, 3>, dimension_numbers =
      #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
                        index_vector_dim = 1>}>
      : (tensor<4x3xf32>, tensor<5x2xi32>) -> tensor<5x3xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{declares its body's result as 'tensor<i1>', but it is 'tensor<f32>'}}
  %0 = "stablehlo.sort"(%x) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    stablehlo.return %a : tensor<f32>
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%p: tensor<i1>) {
  %0 = "stablehlo.if"(%p) ({
    // expected-error@+1 {{uses a value before its definition}}
    %1 = stablehlo.not %2 : tensor<i1>
    %2 = stablehlo.not %1 : tensor<i1>
    stablehlo.return %2 : tensor<i1>
  }, {
    stablehlo.return %p : tensor<i1>
  }) : (tensor<i1>) -> tensor<i1>
  return
}

// -----

func.func @main() {
  // expected-error@+1 {{is recursive, which is not supported}}
  call @main() : () -> ()
  return
}

// -----

// The padded size wraps round to 1.
func.func @main(%x: tensor<1099511627777xi8>, %zero: tensor<i8>) {
  // expected-error@+1 {{elements}}
  %0 = stablehlo.pad %x, %zero, low = [0], high = [0], interior = [16777215]
      : (tensor<1099511627777xi8>, tensor<i8>) -> tensor<?xi8>
  return
}

// -----

func.func @main(%x: tensor<2xf32>, %zero: tensor<f32>) {
  // expected-error@+1 {{'applies' needs an op of its own dialect}}
  %0 = stablehlo.reduce(%x init: %zero) applies scf.for across dimensions = [0]
      : (tensor<2xf32>, tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @main(%x: tensor<f32>) {
  // expected-error@+1 {{cannot branch, nor have a body of several blocks}}
  %0 = "stablehlo.map"(%x) ({
  ^bb0(%a: tensor<f32>):
    cf.br ^bb1
  ^bb1:
    stablehlo.return %a : tensor<f32>
  }) : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @main(%x: tensor<f32>) {
  // expected-error@+1 {{declares its argument as 'memref<f32>', but it is 'tensor<f32>'}}
  %0 = "stablehlo.map"(%x) ({
  ^bb0(%a: memref<f32>):
    stablehlo.return %x : tensor<f32>
  }) : (tensor<f32>) -> tensor<f32>
  return
}
