// RUN: kina run %s --target=ref --function=effects --input=f32=3 --grad=0 | FileCheck %s --check-prefix=EFFECTS
// RUN: kina run %s --target=ref --function=stopped --input=f32=3 --grad=0 | FileCheck %s --check-prefix=STOPPED
// RUN: kina run %s --target=ref --function=custom --input=f32=3 --grad=0 | FileCheck %s --check-prefix=CUSTOM
// RUN: kina run %s --target=ref --function=nested --input=f32=3 --grad=0 | FileCheck %s --check-prefix=NESTED

func.func private @times(%x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  %z = linalg.mul ins(%x, %y : tensor<f32>, tensor<f32>) outs(%x : tensor<f32>) -> tensor<f32>
  return %z : tensor<f32>
}

// Each print runs once, though its loop is differentiated and its checkpoint recomputed.
// EFFECTS: EXEC @effects
// EFFECTS-NEXT: at 3
// EFFECTS-NEXT: at 9
// EFFECTS-NEXT: f32=81
// EFFECTS-NEXT: f32=108
func.func @effects(%x: tensor<f32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%h = %x) -> tensor<f32> {
    %next = kina.checkpoint() {
      kina.print(%h) {texts = ["at ", ""], is_unsigned = array<i1: false>} : (tensor<f32>) -> ()
      %0 = func.call @times(%h, %h) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      kina.yield %0 : tensor<f32>
    } : () -> tensor<f32>
    scf.yield %next : tensor<f32>
  }
  return %r : tensor<f32>
}

// STOPPED: f32=9
// STOPPED-NEXT: f32=3
func.func @stopped(%x: tensor<f32>) -> tensor<f32> {
  %constant = kina.stop_gradient(%x) : (tensor<f32>) -> tensor<f32>
  %y = call @times(%x, %constant) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// The rule ignores its cotangent, and gives the input: a loop's result, 9. That loop's slope is 6.
// CUSTOM: f32=9
// CUSTOM-NEXT: f32=54
func.func @custom(%x: tensor<f32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %square = scf.for %i = %c0 to %c1 step %c1 iter_args(%h = %x) -> tensor<f32> {
    %0 = func.call @times(%h, %h) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    scf.yield %0 : tensor<f32>
  }
  %y = kina.custom_gradient(%square) {
  ^bb0(%p: tensor<f32>):
    kina.yield %p : tensor<f32>
  }, {
  ^bb0(%p: tensor<f32>, %q: tensor<f32>, %dq: tensor<f32>):
    kina.yield %p : tensor<f32>
  } : (tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// The inner derivative of x * y in y, at y = x, is x: the two uses of x must not be confused.
// NESTED: f32=9
// NESTED-NEXT: f32=6
func.func @nested(%x: tensor<f32>) -> tensor<f32> {
  %one = arith.constant dense<1.0> : tensor<f32>
  %r:2 = kina.differentiate(%x) seeds(%one) {
  ^bb0(%y: tensor<f32>):
    %0 = func.call @times(%x, %y) : (tensor<f32>, tensor<f32>) -> tensor<f32>
    kina.yield %0 : tensor<f32>
  } {output_count = 1} : (tensor<f32>), (tensor<f32>) -> (tensor<f32>, tensor<f32>)
  %z = call @times(%x, %r#1) : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %z : tensor<f32>
}
