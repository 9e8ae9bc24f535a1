// RUN: %exits 1 kina compile %s --emit=core -o - --function=bits --grad=0 2>&1 | FileCheck %s --check-prefix=BITS
// RUN: %exits 1 kina compile %s --emit=core -o - --function=captures --grad=0,1 2>&1 | FileCheck %s --check-prefix=CAPTURES
// RUN: %exits 1 kina compile %s --emit=core -o - --function=full_svd --grad=0 2>&1 | FileCheck %s --check-prefix=SVD
// RUN: %exits 1 kina compile %s --emit=core -o - --function=integers --grad=0 2>&1 | FileCheck %s --check-prefix=ARGUMENT
// RUN: %exits 1 kina compile %s --emit=core -o - --function=integers --grad=1 2>&1 | FileCheck %s --check-prefix=RESULT
// What no requested gradient passes through is no error.
// RUN: kina compile %s --emit=core -o %t --function=captures --grad=0

func.func @bits(%x: tensor<f32>) -> tensor<f32> {
  %value = tensor.extract %x[] : tensor<f32>
  // BITS: errors.mlir:[[@LINE+1]]:{{[0-9]+}}: error: cannot differentiate through the bits of a number
  %bits = arith.bitcast %value : f32 to i32
  %mask = arith.constant -65536 : i32
  %kept = arith.andi %bits, %mask : i32
  %rounded = arith.bitcast %kept : i32 to f32
  %y = tensor.from_elements %rounded : tensor<f32>
  return %y : tensor<f32>
}

func.func @captures(%x: tensor<f32>, %w: tensor<f32>) -> tensor<f32> {
  // CAPTURES: errors.mlir:[[@LINE+1]]:{{[0-9]+}}: error: a function with a custom gradient captures a value
  %y = kina.custom_gradient(%x) {
  ^bb0(%p: tensor<f32>):
    %0 = linalg.add ins(%p, %w : tensor<f32>, tensor<f32>) outs(%p : tensor<f32>) -> tensor<f32>
    kina.yield %0 : tensor<f32>
  }, {
  ^bb0(%p: tensor<f32>, %q: tensor<f32>, %dq: tensor<f32>):
    kina.yield %dq : tensor<f32>
  } : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

func.func @full_svd(%x: tensor<3x2xf32>) -> tensor<3x3xf32> {
  // SVD: errors.mlir:[[@LINE+1]]:{{[0-9]+}}: error: cannot differentiate 'kina.lapack': the full singular vectors
  %r:4 = kina.lapack(%x) {routine = "gesdd", options = "A"} : (tensor<3x2xf32>) -> (tensor<2xf32>, tensor<3x3xf32>, tensor<2x2xf32>, tensor<i32>)
  return %r#1 : tensor<3x3xf32>
}

// ARGUMENT: error: no gradient for argument 0 of @integers: its elements are 'i32', not float or complex
// RESULT: error: @integers has no float or complex result to differentiate
func.func @integers(%n: tensor<i32>, %x: tensor<f32>) -> tensor<i32> {
  return %n : tensor<i32>
}
