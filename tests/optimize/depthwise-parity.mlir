// RUN: kina run %s --input=3x8xi1=1 --input=8x2xi1=1 | FileCheck %s

// The weights are copied to have their channels innermost. The sum of two ones still wraps to zero.
// CHECK: 2x8xi1=[0 0 0 0 0 0 0 0][0 0 0 0 0 0 0 0]
func.func @main(%x: tensor<3x8xi1>, %w: tensor<8x2xi1>) -> tensor<2x8xi1> {
  %zeros = arith.constant dense<false> : tensor<2x8xi1>
  %y = linalg.generic {
      indexing_maps = [affine_map<(i, c, k) -> (i + k, c)>, affine_map<(i, c, k) -> (c, k)>,
                       affine_map<(i, c, k) -> (i, c)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<3x8xi1>, tensor<8x2xi1>) outs(%zeros : tensor<2x8xi1>) {
  ^bb0(%element: i1, %weight: i1, %sum: i1):
    %product = arith.muli %element, %weight : i1
    %next = arith.addi %sum, %product : i1
    linalg.yield %next : i1
  } -> tensor<2x8xi1>
  return %y : tensor<2x8xi1>
}
