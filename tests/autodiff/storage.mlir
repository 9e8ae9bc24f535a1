// What a loop stores for its backward pass. Every loop here takes 100 steps.
// RUN: for name in scan linear element_of_a_carry whole_carry checkpoint weights; do \
// RUN:   kina compile %s --function=$name --grad=0,1 --emit=core -o -; done | FileCheck %s

// The state alone: neither the carried weights, nor the inputs, nor the outputs.
// CHECK-LABEL: func @scan(
// CHECK: scf.for {{.*}} -> (tensor<8xf32>, tensor<100x8xf32>, tensor<100x8xf32>) {
// The inputs' cotangent is added to in place.
// CHECK: scf.for
// CHECK-NOT: linalg.{{.*}} tensor<100x8xf32>
// CHECK: scf.yield
func.func @scan(%xs: tensor<100x8xf32>, %w: tensor<8xf32>) -> tensor<100x8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %none = arith.constant dense<0.0> : tensor<100x8xf32>
  %r:3 = scf.for %i = %c0 to %c100 step %c1 iter_args(%weights = %w, %h = %w, %ys = %none) -> (tensor<8xf32>, tensor<8xf32>, tensor<100x8xf32>) {
    %x = tensor.extract_slice %xs[%i, 0] [1, 8] [1, 1] : tensor<100x8xf32> to tensor<8xf32>
    %0 = linalg.mul ins(%h, %weights : tensor<8xf32>, tensor<8xf32>) outs(%h : tensor<8xf32>) -> tensor<8xf32>
    %1 = linalg.mul ins(%0, %x : tensor<8xf32>, tensor<8xf32>) outs(%h : tensor<8xf32>) -> tensor<8xf32>
    %2 = tensor.insert_slice %1 into %ys[%i, 0] [1, 8] [1, 1] : tensor<8xf32> into tensor<100x8xf32>
    scf.yield %weights, %1, %2 : tensor<8xf32>, tensor<8xf32>, tensor<100x8xf32>
  }
  return %r#2 : tensor<100x8xf32>
}

// Nothing, for a loop that is linear.
// CHECK-LABEL: func @linear(
// CHECK-NOT: tensor<100x
// CHECK: return
func.func @linear(%x: tensor<8xf32>, %step: tensor<8xf32>) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %r = scf.for %i = %c0 to %c100 step %c1 iter_args(%h = %x) -> tensor<8xf32> {
    %0 = linalg.add ins(%h, %step : tensor<8xf32>, tensor<8xf32>) outs(%h : tensor<8xf32>) -> tensor<8xf32>
    scf.yield %0 : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}

// The element read, not the buffer that holds it.
// CHECK-LABEL: func @element_of_a_carry(
// CHECK: scf.for {{.*}} -> (tensor<500xf32>, tensor<100xf32>) {
func.func @element_of_a_carry(%x: tensor<500xf32>, %scale: tensor<f32>) -> tensor<500xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %s = tensor.extract %scale[] : tensor<f32>
  %r = scf.for %i = %c0 to %c100 step %c1 iter_args(%buffer = %x) -> tensor<500xf32> {
    %old = tensor.extract %buffer[%i] : tensor<500xf32>
    %new = arith.mulf %old, %s : f32
    %j = arith.addi %i, %c1 : index
    %0 = tensor.insert %new into %buffer[%j] : tensor<500xf32>
    scf.yield %0 : tensor<500xf32>
  }
  return %r : tensor<500xf32>
}

// The overwritten row, when the derivative reads the whole buffer.
// CHECK-LABEL: func @whole_carry(
// CHECK-NOT: tensor<100x128x128xf32>
// CHECK: return
func.func @whole_carry(%start: tensor<128x128xf32>, %x: tensor<128xf32>) -> tensor<128xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %r:2 = scf.for %i = %c0 to %c100 step %c1 iter_args(%cache = %start, %h = %x) -> (tensor<128x128xf32>, tensor<128xf32>) {
    %0 = tensor.insert_slice %h into %cache[%i, 0] [1, 128] [1, 1] : tensor<128xf32> into tensor<128x128xf32>
    %1 = linalg.matvec ins(%0, %h : tensor<128x128xf32>, tensor<128xf32>) outs(%x : tensor<128xf32>) -> tensor<128xf32>
    scf.yield %0, %1 : tensor<128x128xf32>, tensor<128xf32>
  }
  return %r#1 : tensor<128xf32>
}

// Only a checkpoint's input; the inner loop runs again in the backward pass, behind a barrier.
// CHECK-LABEL: func @checkpoint(
// CHECK: scf.for {{.*}} -> (tensor<8xf32>, tensor<100x8xf32>) {
// CHECK: scf.for {{.*}} -> (tensor<8xf32>) {
// CHECK: kina.barrier
// CHECK: scf.for {{.*}} -> (tensor<8xf32>, tensor<100x8xf32>) {
func.func @checkpoint(%x: tensor<8xf32>, %w: tensor<8xf32>) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %r = scf.for %i = %c0 to %c100 step %c1 iter_args(%outer = %x) -> tensor<8xf32> {
    %next = kina.checkpoint(%outer) {
    ^bb0(%first: tensor<8xf32>):
      %last = scf.for %j = %c0 to %c100 step %c1 iter_args(%h = %first) -> tensor<8xf32> {
        %0 = linalg.mul ins(%h, %w : tensor<8xf32>, tensor<8xf32>) outs(%h : tensor<8xf32>) -> tensor<8xf32>
        scf.yield %0 : tensor<8xf32>
      }
      kina.yield %last : tensor<8xf32>
    } : (tensor<8xf32>) -> tensor<8xf32>
    scf.yield %next : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}

// The weights' gradient is one contraction over all the steps.
// CHECK-LABEL: func @weights(
// CHECK: scf.yield
// CHECK: scf.yield
// CHECK: linalg.generic {{.*}} ins({{.*}} : tensor<100x64xf32>, tensor<100x64xf32>) outs({{.*}} : tensor<64x64xf32>)
func.func @weights(%x: tensor<64xf32>, %w: tensor<64x64xf32>) -> tensor<64xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c100 = arith.constant 100 : index
  %r = scf.for %i = %c0 to %c100 step %c1 iter_args(%h = %x) -> tensor<64xf32> {
    %0 = linalg.matvec ins(%w, %h : tensor<64x64xf32>, tensor<64xf32>) outs(%x : tensor<64xf32>) -> tensor<64xf32>
    scf.yield %0 : tensor<64xf32>
  }
  return %r : tensor<64xf32>
}
