// A change in place shows through every view of the same memory, and in no copy.
// RUN: kina run %s --input=2x3xf32=1,2,3,4,5,6 | FileCheck %s

// CHECK-LABEL: @main
//  CHECK-NEXT: 2x3xf32=[1 2 3][4 5 6]
//  CHECK-NEXT: 2x3xf32=[1 -2 3][4 -5 6]
//  CHECK-NEXT: 2x3xf32=[1 -2 3][40 -50 60]
//  CHECK-NEXT: 2xf32=-2 -50
//  CHECK-NEXT: 3x2xf32=[1 40][-2 -50][3 60]
//  CHECK-NEXT: 4xf32=-2 -50 -2 -50
//  CHECK-NEXT: 2x3xf32=[1 2 3][4 5 6]
func.func @main(%input: !torch.vtensor<[2,3],f32>) -> (!torch.vtensor, !torch.vtensor, !torch.vtensor, !torch.tensor, !torch.tensor, !torch.tensor, !torch.tensor) {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %ten = torch.constant.int 10
  %given = torch.tensor_static_info_cast %input : !torch.vtensor<[2,3],f32> to !torch.vtensor
  %x = torch.copy.to_tensor %given : !torch.tensor
  %column = torch.aten.select.int %x, %one, %one : !torch.tensor, !torch.int, !torch.int -> !torch.tensor
  %split = torch.prims.split_dim %x, %zero, %one : !torch.tensor, !torch.int, !torch.int -> !torch.tensor
  %same = torch.prims.squeeze %split, %zero : !torch.tensor, !torch.int -> !torch.tensor
  %transposed = torch.aten.t %same : !torch.tensor -> !torch.tensor
  %columns = torch.prim.ListConstruct %column, %column : (!torch.tensor, !torch.tensor) -> !torch.list<tensor>
  %rows = torch.aten.unbind.int %x, %zero : !torch.tensor, !torch.int -> !torch.list<tensor>
  %row:2 = torch.prim.ListUnpack %rows : !torch.list<tensor> -> !torch.tensor, !torch.tensor

  %negated = torch.aten.neg_ %column : !torch.tensor -> !torch.tensor
  %between = torch.copy.to_vtensor %x : !torch.vtensor
  %scaled = torch.aten.mul_.Scalar %row#1, %ten : !torch.tensor, !torch.int -> !torch.tensor
  %after = torch.copy.to_vtensor %x : !torch.vtensor
  %joined = torch.aten.cat %columns, %zero : !torch.list<tensor>, !torch.int -> !torch.tensor

  %other = torch.copy.to_tensor %after : !torch.tensor
  torch.overwrite.tensor.contents %given overwrites %other : !torch.vtensor, !torch.tensor
  return %given, %between, %after, %negated, %transposed, %joined, %other : !torch.vtensor, !torch.vtensor, !torch.vtensor, !torch.tensor, !torch.tensor, !torch.tensor, !torch.tensor
}
