// RUN: kina opt %s --split-input-file --verify-diagnostics --kina-import

func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %empty = tensor.empty() : tensor<2x2xf32>
  // expected-warning@+1 {{'linalg.matmul' accumulates into tensor.empty, so it counts from zero}}
  %0 = linalg.matmul ins(%x, %x : tensor<2x2xf32>, tensor<2x2xf32>)
                     outs(%empty : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}

// -----

func.func @main(%x: tensor<2xf32>) -> tensor<f32> {
  %empty = tensor.empty() : tensor<f32>
  // expected-error@+1 {{starts from tensor.empty, whose elements are undefined}}
  %0 = linalg.reduce { arith.maximumf } ins(%x : tensor<2xf32>) outs(%empty : tensor<f32>) dimensions = [0]
  return %0 : tensor<f32>
}

// -----

// expected-error@+1 {{uses the type 'memref<*xf32>', which is not supported}}
func.func @main(%x: memref<*xf32>) {
  return
}

// -----

func.func @main(%x: tensor<2xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error@+1 {{only linear maps are supported}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i floordiv 2)>, affine_map<(i) -> (i)>],
                       iterator_types = ["parallel"]}
      ins(%x : tensor<2xf32>) outs(%y : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    linalg.yield %a : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<2xf32>) -> f32 {
  %two = arith.constant 2 : index
  // expected-error@+1 {{an index must lie within the tensor}}
  %0 = tensor.extract %x[%two] : tensor<2xf32>
  return %0 : f32
}

// -----

func.func @main(%x: tensor<4xf32>, %i: tensor<2x1xindex>) -> tensor<2x1xf32> {
  // expected-error@+1 {{'tensor.gather' op is not supported}}
  %0 = tensor.gather %x[%i] gather_dims([0]) : (tensor<4xf32>, tensor<2x1xindex>) -> tensor<2x1xf32>
  return %0 : tensor<2x1xf32>
}
