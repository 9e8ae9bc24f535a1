// RUN: kina compile %s --emit=asm -o - --triple=x86_64-linux-gnu --cpu=x86-64-v3 | FileCheck %s --check-prefix=AVX2
// RUN: kina compile %s --emit=asm -o - --triple=x86_64-linux-gnu --cpu=znver4 | FileCheck %s --check-prefix=VNNI
// RUN: kina compile %s --emit=asm -o - --triple=x86_64-linux-gnu --cpu=alderlake | FileCheck %s --check-prefix=NARROW

// AVX2: vpmaddwd
// VNNI-DAG: vpdpbusd {{.*}}%zmm
// VNNI-DAG: vpdpwssd {{.*}}%zmm
// NARROW: {vex} vpdpbusd {{.*}}%ymm
func.func @main(%a: tensor<96x64xi8>, %b: tensor<64x128xi8>) -> tensor<96x128xi32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<96x64xi8>, tensor<64x128xi8>) -> tensor<96x128xi32>
  return %0 : tensor<96x128xi32>
}

func.func @words(%a: tensor<96x64xi16>, %b: tensor<64x128xi8>) -> tensor<96x128xi32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<96x64xi16>, tensor<64x128xi8>) -> tensor<96x128xi32>
  return %0 : tensor<96x128xi32>
}
