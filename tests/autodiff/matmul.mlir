// The derivative of a named matmul is named matmuls, in text that upstream's tools accept.
// RUN: kina opt %s --kina-differentiate | mlir-opt | FileCheck %s

// CHECK-LABEL: func @both_sides(
// CHECK-SAME: %[[A:[a-z0-9]+]]: tensor<2x3xf32>, %[[B:[a-z0-9]+]]: tensor<3x4xf32>, %[[DY:[a-z0-9]+]]:
// CHECK-DAG: %[[AT:.*]] = linalg.transpose ins(%[[A]]
// CHECK-DAG: %[[DB:.*]] = linalg.matmul ins(%[[AT]], %[[DY]]
// CHECK-DAG: %[[BT:.*]] = linalg.transpose ins(%[[B]]
// CHECK-DAG: %[[DA:.*]] = linalg.matmul ins(%[[DY]], %[[BT]]
// CHECK: return %[[DA]], %[[DB]]
func.func @both_sides(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %dy: tensor<2x4xf32>) -> (tensor<2x3xf32>, tensor<3x4xf32>) {
  %zeros = arith.constant dense<0.0> : tensor<2x4xf32>
  %r:3 = kina.differentiate(%a, %b) seeds(%dy) {
  ^bb0(%x: tensor<2x3xf32>, %w: tensor<3x4xf32>):
    %y = linalg.matmul ins(%x, %w : tensor<2x3xf32>, tensor<3x4xf32>) outs(%zeros : tensor<2x4xf32>) -> tensor<2x4xf32>
    kina.yield %y : tensor<2x4xf32>
  } {output_count = 1} : (tensor<2x3xf32>, tensor<3x4xf32>), (tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<2x3xf32>, tensor<3x4xf32>)
  return %r#1, %r#2 : tensor<2x3xf32>, tensor<3x4xf32>
}

// Neither the unused value nor the unused gradient is computed.
// CHECK-LABEL: func @one_side(
// CHECK: linalg.matmul {{.*}} -> tensor<2x3xf32>
// CHECK-NEXT: return
// CHECK-NOT: linalg.matmul
func.func @one_side(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %dy: tensor<2x4xf32>) -> tensor<2x3xf32> {
  %zeros = arith.constant dense<0.0> : tensor<2x4xf32>
  %r:3 = kina.differentiate(%a, %b) seeds(%dy) {
  ^bb0(%x: tensor<2x3xf32>, %w: tensor<3x4xf32>):
    %y = linalg.matmul ins(%x, %w : tensor<2x3xf32>, tensor<3x4xf32>) outs(%zeros : tensor<2x4xf32>) -> tensor<2x4xf32>
    kina.yield %y : tensor<2x4xf32>
  } {output_count = 1} : (tensor<2x3xf32>, tensor<3x4xf32>), (tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<2x3xf32>, tensor<3x4xf32>)
  return %r#1 : tensor<2x3xf32>
}

// A half-precision contraction stays one, and its gradient is summed in f32.
// CHECK-LABEL: func @half(
// CHECK: iterator_types = ["parallel", "parallel", "reduction"]} ins({{.*}} : tensor<3x4xf16>, tensor<2x4xf32>) outs({{.*}} : tensor<2x3xf32>)
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.extf
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: arith.addf
// CHECK-NEXT: linalg.yield
// CHECK: arith.truncf
func.func @half(%a: tensor<2x3xf16>, %w: tensor<3x4xf16>, %dy: tensor<2x4xf32>) -> tensor<2x3xf16> {
  %zeros = arith.constant dense<0.0> : tensor<2x4xf32>
  %r:2 = kina.differentiate(%a) seeds(%dy) {
  ^bb0(%x: tensor<2x3xf16>):
    %y = linalg.matmul ins(%x, %w : tensor<2x3xf16>, tensor<3x4xf16>) outs(%zeros : tensor<2x4xf32>) -> tensor<2x4xf32>
    kina.yield %y : tensor<2x4xf32>
  } {output_count = 1} : (tensor<2x3xf16>), (tensor<2x4xf32>) -> (tensor<2x4xf32>, tensor<2x3xf16>)
  return %r#1 : tensor<2x3xf16>
}
// REQUIRES: mlir-opt
