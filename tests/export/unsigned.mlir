// TOSA's integers are signed, but an unsigned one keeps its value.
// RUN: kina compile %s --emit=tosa -o %t.mlir
// RUN: kina run %t.mlir --target=ref --input=2xui16=7,65535 | FileCheck %s

// CHECK: 2xf32=7 65535
func.func @main(%x: !torch.vtensor<[2],ui16>) -> !torch.vtensor<[2],f32> {
  %f32 = torch.constant.int 6
  %0 = torch.prims.convert_element_type %x, %f32 : !torch.vtensor<[2],ui16>, !torch.int -> !torch.vtensor<[2],f32>
  return %0 : !torch.vtensor<[2],f32>
}
