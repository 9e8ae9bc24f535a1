// RUN: kina run %s --verify --input=1xi32=27 | FileCheck %s

// Counts the steps of Collatz's sequence.
// CHECK: 1xi32=111

func.func @main(%n: tensor<1xi32>) -> tensor<1xi32> {
  %zero = "tosa.const"() {values = dense<0> : tensor<1xi32>} : () -> tensor<1xi32>
  %one = "tosa.const"() {values = dense<1> : tensor<1xi32>} : () -> tensor<1xi32>
  %r:2 = tosa.while_loop (%x = %n, %steps = %zero) : (tensor<1xi32>, tensor<1xi32>) -> (tensor<1xi32>, tensor<1xi32>) {
    %more = tosa.greater %x, %one : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi1>
    tosa.yield %more : tensor<1xi1>
  } do {
  ^bb0(%x: tensor<1xi32>, %steps: tensor<1xi32>):
    %bit = tosa.bitwise_and %x, %one : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    %odd = tosa.cast %bit : (tensor<1xi32>) -> tensor<1xi1>
    %next = tosa.cond_if %odd (%y = %x) : tensor<1xi1> (tensor<1xi32>) -> tensor<1xi32> {
    ^bb0(%y: tensor<1xi32>):
      %twice = tosa.add %y, %y : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
      %above = tosa.add %y, %one : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
      %up = tosa.add %twice, %above : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
      tosa.yield %up : tensor<1xi32>
    } else {
    ^bb0(%y: tensor<1xi32>):
      %down = tosa.logical_right_shift %y, %one : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
      tosa.yield %down : tensor<1xi32>
    }
    %count = tosa.add %steps, %one : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    tosa.yield %next, %count : tensor<1xi32>, tensor<1xi32>
  }
  return %r#1 : tensor<1xi32>
}
