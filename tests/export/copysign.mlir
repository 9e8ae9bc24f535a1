// RUN: kina compile %s --emit=tosa | kina run - '--input=4xf32=1 -2 3 -4' '--input=4xf32=-0 0 -inf 7' | FileCheck %s

// TOSA has no test of a sign bit, and -0 is not less than 0.
// CHECK: 4xf32=-1 2 -3 4

func.func @main(%x: !torch.vtensor<[4],f32>, %y: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> {
  %0 = torch.aten.copysign.Tensor %x, %y : !torch.vtensor<[4],f32>, !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}
