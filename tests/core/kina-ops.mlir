// An input may hold `kina` ops, whose ranks, axes and bodies the later phases take on trust.
// RUN: kina opt %s --split-input-file --verify-diagnostics --kina-check-core

func.func @axis(%x: tensor<4xcomplex<f32>>) {
  // expected-error@+1 {{'kina.fft' op needs an axis of its input}}
  %0 = kina.fft(%x) {axis = -1} : (tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  return
}

// -----

func.func @rank(%x: tensor<4xf32>) {
  // expected-error@+1 {{needs square matrices}}
  %0 = kina.cholesky(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @right_side(%a: tensor<3x3xf32>, %b: tensor<4x1xf32>) {
  // expected-error@+1 {{needs a right-hand side and a result that match}}
  %0 = kina.triangular_solve(%a, %b) : (tensor<3x3xf32>, tensor<4x1xf32>) -> tensor<4x1xf32>
  return
}

// -----

func.func @stride(%x: tensor<1x5x1x1xf32>, %k: tensor<2x1x1x1xf32>) {
  // expected-error@+1 {{needs a positive size, stride and dilations}}
  %0 = kina.conv(%x, %k) {strides = array<i64: 0>, low = array<i64: 0>, high = array<i64: 0>,
      input_dilations = array<i64: 1>, window_dilations = array<i64: 1>}
      : (tensor<1x5x1x1xf32>, tensor<2x1x1x1xf32>) -> tensor<1x4x1x1xf32>
  return
}

// -----

func.func @too_many_windows(%x: tensor<1x5x1x1xf32>, %k: tensor<2x1x1x1xf32>) {
  // expected-error@+1 {{needs a result with an element for each window}}
  %0 = kina.conv(%x, %k) {strides = array<i64: 1>, low = array<i64: 0>, high = array<i64: 0>,
      input_dilations = array<i64: 1>, window_dilations = array<i64: 1>}
      : (tensor<1x5x1x1xf32>, tensor<2x1x1x1xf32>) -> tensor<1x9x1x1xf32>
  return
}

// -----

func.func @axes(%x: tensor<4xf32>, %i: tensor<2xindex>) {
  // expected-error@+1 {{needs increasing axes of the tensor that it indexes}}
  %0 = kina.gather %x[%i] {axes = array<i64: 1>} : (tensor<4xf32>, tensor<2xindex>) -> tensor<2xf32>
  return
}

// -----

func.func @body(%x: tensor<4xf32>) {
  // expected-error@+1 {{needs a body that combines two elements}}
  %0 = kina.scan(%x) {
  ^bb0(%a: f32):
    kina.yield %a : f32
  } {axis = 0} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @outputs(%x: tensor<f32>) {
  // expected-error@+1 {{needs a body that takes its primals and yields its outputs}}
  %0:2 = kina.differentiate(%x) seeds() {
  ^bb0(%p: tensor<f32>):
    kina.yield %p : tensor<f32>
  } {output_count = 2} : (tensor<f32>) -> (tensor<f32>, tensor<f32>)
  return
}

// -----

func.func @texts(%x: tensor<f32>) {
  // expected-error@+1 {{needs one more text than values}}
  kina.print(%x) {texts = [], is_unsigned = array<i1>} : (tensor<f32>) -> ()
  return
}
