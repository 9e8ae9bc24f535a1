// What src/codegen/host/Avx512Faults.h avoids, checked without the processor.
// RUN: kina compile %s --emit=asm -o - --triple=x86_64-linux-gnu --cpu=znver4 | FileCheck %s

// CHECK-DAG: vpbroadcastd .LCPI{{.*}}, [[FIELD:%zmm[0-9]+]]
// EVEX compression would make this vmovdqu.
// CHECK-DAG: vmovdqu64 {{.*}}%xmm
// Table 184 takes the memory operand where the middle one is set, and keeps the rest.
// CHECK: vpternlogd $184, (%{{[a-z0-9]+}}), [[FIELD]], %zmm{{[0-9]+}} {%k
func.func @merge(%x: tensor<16xi32>, %y: tensor<16xi32>, %keep: tensor<16xi1>) -> tensor<16xi32> {
  %field = stablehlo.constant dense<4080> : tensor<16xi32>
  %rest = stablehlo.not %field : tensor<16xi32>
  %0 = stablehlo.and %x, %field : tensor<16xi32>
  %1 = stablehlo.and %y, %rest : tensor<16xi32>
  %2 = stablehlo.or %0, %1 : tensor<16xi32>
  %3 = stablehlo.select %keep, %2, %y : tensor<16xi1>, tensor<16xi32>
  return %3 : tensor<16xi32>
}
