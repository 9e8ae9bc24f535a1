// Only a kernel that would fill the last cache writes past it, on a processor that gains from that.
// It then ends with a fence.
// RUN: kina compile %s --function=large --emit=asm -o - --triple=x86_64-linux-gnu --cpu=znver5 | FileCheck %s --check-prefix=LARGE
// RUN: kina compile %s --function=smaller --emit=asm -o - --triple=x86_64-linux-gnu --cpu=znver5 | FileCheck %s --check-prefix=SMALLER
// RUN: kina compile %s --function=sliced --emit=asm -o - --triple=x86_64-linux-gnu --cpu=znver5 | FileCheck %s --check-prefix=SMALLER
// RUN: kina compile %s --function=large --emit=asm -o - --triple=x86_64-linux-gnu --cpu=znver3 | FileCheck %s --check-prefix=SMALLER

// LARGE: vmovntps
// LARGE: sfence
func.func @large(%x: tensor<3200000xf32>) -> tensor<3200000xf32> {
  %0 = stablehlo.multiply %x, %x : tensor<3200000xf32>
  return %0 : tensor<3200000xf32>
}

// SMALLER-NOT: vmovnt
// SMALLER: vmulps
// SMALLER-NOT: vmovnt
func.func @smaller(%x: tensor<3100000xf32>) -> tensor<3100000xf32> {
  %0 = stablehlo.multiply %x, %x : tensor<3100000xf32>
  return %0 : tensor<3100000xf32>
}

func.func @sliced(%x: tensor<8000000xf32>) -> tensor<1100000xf32> {
  %0 = stablehlo.slice %x [0:1100000] : (tensor<8000000xf32>) -> tensor<1100000xf32>
  %1 = stablehlo.multiply %0, %0 : tensor<1100000xf32>
  return %1 : tensor<1100000xf32>
}
