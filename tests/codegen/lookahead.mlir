// A round of four steps reads 16 cache lines of a panel on AVX-512. The tiles that meet the panel
// must fetch as many of the next one between them: 8 each for two tiles, and one for many.
// RUN: kina compile %s --function=two --constant=1 --emit=llvm -o - --triple=x86_64-linux-gnu --cpu=znver4 | grep -c 'call.*prefetch' | FileCheck %s --check-prefix=TWO
// RUN: kina compile %s --function=many --constant=1 --emit=llvm -o - --triple=x86_64-linux-gnu --cpu=znver4 | grep -c 'call.*prefetch' | FileCheck %s --check-prefix=MANY

// TWO: {{^8$}}
func.func @two(%a: tensor<12x512xf32>, %b: tensor<512x640xf32>) -> tensor<12x640xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<12x512xf32>, tensor<512x640xf32>) -> tensor<12x640xf32>
  return %0 : tensor<12x640xf32>
}

// MANY: {{^1$}}
func.func @many(%a: tensor<96x512xf32>, %b: tensor<512x640xf32>) -> tensor<96x640xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<96x512xf32>, tensor<512x640xf32>) -> tensor<96x640xf32>
  return %0 : tensor<96x640xf32>
}
