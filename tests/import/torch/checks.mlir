// What is checked at the call.
// RUN: kina compile %s --function=related -o %t.so
// RUN: kina run %t.so --input=3xf32=1 --input=7x3xf32=2 | FileCheck %s --check-prefix=FITS
// RUN: %exits 1 kina run %t.so --input=3xf32=1 --input=6x3xf32=2 2>&1 | FileCheck %s --check-prefix=RELATED
// RUN: %exits 1 kina run %t.so --input=3xf32=1 --input=7x4xf32=2 2>&1 | FileCheck %s --check-prefix=RELATED
// RUN: %exits 1 kina run %t.so --input=5xf32=1 --input=11x5xf32=2 2>&1 | FileCheck %s --check-prefix=BOUND
// FITS: 7x3xf32=[2 2 2]
// RELATED: sizes must be related as they were in the export
// BOUND: a size must be at most 4
func.func @related(%x: !torch.vtensor<[?],f32>, %y: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,?],f32> {
  %s = torch.symbolic_int "s" {min_val = 2, max_val = 4} : !torch.int
  torch.bind_symbolic_shape %x, [%s], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],f32>
  torch.bind_symbolic_shape %y, [%s], affine_map<()[s0] -> (s0 * 2 + 1, s0)> : !torch.vtensor<[?,?],f32>
  %z = torch.aten.mul.Tensor %x, %y : !torch.vtensor<[?],f32>, !torch.vtensor<[?,?],f32> -> !torch.vtensor<[?,?],f32>
  torch.bind_symbolic_shape %z, [%s], affine_map<()[s0] -> (s0 * 2 + 1, s0)> : !torch.vtensor<[?,?],f32>
  return %z : !torch.vtensor<[?,?],f32>
}

// `x[i]` wraps a negative index, and index_select does not.
// RUN: kina compile %s --function=indices -o %t.so
// RUN: kina run %t.so --input=3xf32=1,2,3 --input=2xi64=-3,2 --input=1xi64=2 | FileCheck %s --check-prefix=WRAPS
// RUN: %exits 1 kina run %t.so --input=3xf32=1 --input=2xi64=0,3 --input=1xi64=0 2>&1 | FileCheck %s --check-prefix=INDEX -DAT=3
// RUN: %exits 1 kina run %t.so --input=3xf32=1 --input=2xi64=-4,0 --input=1xi64=0 2>&1 | FileCheck %s --check-prefix=INDEX -DAT=-4
// RUN: %exits 1 kina run %t.so --input=3xf32=1 --input=2xi64=0 --input=1xi64=-1 2>&1 | FileCheck %s --check-prefix=INDEX -DAT=-1
// RUN: %exits 1 kina run %t.so --input=3xf32=1 --input=2xi64=9223372036854775807 --input=1xi64=0 2>&1 | FileCheck %s --check-prefix=INDEX -DAT=9223372036854775807
// WRAPS: 2xf32=1 3
// WRAPS-NEXT: 1xf32=3
// INDEX: checks.mlir:{{[0-9]+}}:{{.*}}index [[AT]] is outside a dimension of size 3
func.func @indices(%x: !torch.vtensor<[3],f32>, %i: !torch.vtensor<[2],si64>, %j: !torch.vtensor<[1],si64>) -> (!torch.vtensor, !torch.vtensor) {
  %zero = torch.constant.int 0
  %list = torch.prim.ListConstruct %i : (!torch.vtensor<[2],si64>) -> !torch.list<optional<vtensor>>
  %y = torch.aten.index.Tensor %x, %list : !torch.vtensor<[3],f32>, !torch.list<optional<vtensor>> -> !torch.vtensor
  %z = torch.aten.index_select %x, %zero, %j : !torch.vtensor<[3],f32>, !torch.int, !torch.vtensor<[1],si64> -> !torch.vtensor
  return %y, %z : !torch.vtensor, !torch.vtensor
}

// RUN: kina compile %s --function=asserts -o %t.so
// RUN: kina run %t.so --input=i1=1 --input=i1=1 --input=i1=0
// RUN: %exits 1 kina run %t.so --input=i1=0 --input=i1=1 --input=i1=0 2>&1 | grep 'a scalar'
// RUN: %exits 1 kina run %t.so --input=i1=1 --input=i1=0 --input=i1=0 2>&1 | grep 'a tensor'
// RUN: %exits 1 kina run %t.so --input=i1=1 --input=i1=1 --input=i1=1 2>&1 | grep 'raised'
func.func @asserts(%number: !torch.bool, %tensor: !torch.vtensor<[],i1>, %raises: !torch.bool) {
  %none = torch.constant.none
  %one = torch.constant.int 1
  %first = torch.constant.str "a scalar"
  %second = torch.constant.str "a tensor"
  %third = torch.constant.str "raised"
  torch.aten._assert_tensor_metadata %tensor, %none : !torch.vtensor<[],i1>, !torch.none
  torch.aten.sym_constrain_range %one, %none, %none : !torch.int, !torch.none, !torch.none
  torch.aten.sym_constrain_range_for_size %one, %none, %none : !torch.int, !torch.none, !torch.none
  torch.aten._assert_scalar %number, %first : !torch.bool, !torch.str
  torch.operator "torch.aten._assert_async.msg"(%tensor, %second) : (!torch.vtensor<[],i1>, !torch.str) -> ()
  torch.prim.If %raises -> () {
    torch.prim.RaiseException %third, %none : !torch.str, !torch.none
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  return
}
