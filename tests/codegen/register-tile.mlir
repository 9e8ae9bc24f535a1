// The inner loop of a large product is loads and FMAs on whole registers, with nothing spilled.
// RUN: kina compile %s --emit=asm -o - --triple=x86_64-linux-gnu --cpu=x86-64-v3 | FileCheck %s --check-prefix=AVX2
// RUN: kina compile %s --emit=asm -o - --triple=x86_64-linux-gnu --cpu=skylake-avx512 | FileCheck %s --check-prefix=AVX512
// RUN: kina compile %s --emit=asm -o - --triple=aarch64-linux-gnu --cpu=neoverse-n1 | FileCheck %s --check-prefix=NEON

// AVX2: vfmadd231ps {{.*}}%ymm
// AVX2-NOT: rsp
// AVX2: jne

// AVX512: vfmadd231ps {{.*}}%zmm
// AVX512-NOT: rsp
// AVX512: jne

// NEON: fmla v{{[0-9]+}}.4s
// NEON-NOT: [sp
// NEON: b.ne
func.func @main(%a: tensor<384x512xf32>, %b: tensor<512x768xf32>) -> tensor<384x768xf32> {
  %0 = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<384x512xf32>, tensor<512x768xf32>) -> tensor<384x768xf32>
  return %0 : tensor<384x768xf32>
}
