// RUN: kina opt --kina-import --kina-optimize --kina-print-plan %s -o /dev/null | FileCheck %s

// Both scatters share one loop, and the negated updates are not stored.
// CHECK-LABEL: plan @main
// CHECK-NOT: map[400000]
// CHECK: scf.for shared
// CHECK-NOT: scf.for shared
// CHECK: arena
!grid = tensor<99xf64>
!forces = tensor<400000xf64>
!cells = tensor<400000x1xi32>
#cells = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
func.func @main(%grid: !grid, %i: !cells, %j: !cells, %f: !forces) -> !grid {
  %opposite = stablehlo.negate %f : !forces
  %0 = "stablehlo.scatter"(%grid, %i, %f) ({
  ^bb0(%a: tensor<f64>, %b: tensor<f64>):
    %sum = stablehlo.add %a, %b : tensor<f64>
    stablehlo.return %sum : tensor<f64>
  }) {scatter_dimension_numbers = #cells} : (!grid, !cells, !forces) -> !grid
  %1 = "stablehlo.scatter"(%0, %j, %opposite) ({
  ^bb0(%a: tensor<f64>, %b: tensor<f64>):
    %sum = stablehlo.add %a, %b : tensor<f64>
    stablehlo.return %sum : tensor<f64>
  }) {scatter_dimension_numbers = #cells} : (!grid, !cells, !forces) -> !grid
  return %1 : !grid
}
