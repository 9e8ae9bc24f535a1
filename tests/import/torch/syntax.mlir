// Every form of op and type prints as it was read, and reads back.
// RUN: kina opt %s | kina opt | FileCheck %s

// CHECK-LABEL: @types(
// CHECK-SAME: !torch.vtensor<[2,?],si64>, !torch.tensor<*,f32>, !torch.vtensor<[],unk>, !torch.tensor,
// CHECK-SAME: !torch.list<optional<vtensor<[3],i1>>>, !torch.list<int>, !torch.tuple<tensor, none>)
func.func private @types(!torch.vtensor<[2,?],si64>, !torch.tensor<*,f32>, !torch.vtensor<[],unk>, !torch.tensor,
                         !torch.list<optional<vtensor<[3],i1>>>, !torch.list<!torch.int>, !torch.tuple<tensor, none>)

// CHECK-LABEL: @ops
func.func @ops(%x: !torch.vtensor<[?],f32>) {
  // CHECK-NEXT: %int-1 = torch.constant.int -1{{$}}
  %n = torch.constant.int -1
  // CHECK-NEXT: torch.constant.float 0xFFF0000000000000{{$}}
  %low = torch.constant.float 0xFFF0000000000000
  // CHECK-NEXT: %true = torch.constant.bool true{{$}}
  %true = torch.constant.bool true
  // CHECK-NEXT: torch.constant.str "tanh"
  %word = torch.constant.str "tanh"
  // CHECK-NEXT: torch.prim.ListConstruct : () -> !torch.list<int>
  %empty = torch.prim.ListConstruct  : () -> !torch.list<int>
  // CHECK-NEXT: torch.vtensor.literal(dense<1> : tensor<2xsi64>) : !torch.vtensor<[2],si64>
  %ones = torch.vtensor.literal(dense<1> : tensor<2xsi64>) : !torch.vtensor<[2],si64>
  // CHECK-NEXT: %[[S:.*]] = torch.symbolic_int "s0" {max_val = 9 : i64, min_val = 2 : i64} : !torch.int
  %s = torch.symbolic_int "s0" {min_val = 2, max_val = 9} : !torch.int
  // CHECK-NEXT: torch.bind_symbolic_shape %arg0, [%[[S]]], #map : !torch.vtensor<[?],f32>
  torch.bind_symbolic_shape %x, [%s], affine_map<()[s0] -> (s0)> : !torch.vtensor<[?],f32>
  // CHECK-NEXT: %[[T:.*]] = torch.copy.to_tensor %arg0 : !torch.tensor<[?],f32>
  %t = torch.copy.to_tensor %x : !torch.tensor<[?],f32>
  // CHECK-NEXT: torch.overwrite.tensor.contents %arg0 overwrites %[[T]] : !torch.vtensor<[?],f32>, !torch.tensor<[?],f32>
  torch.overwrite.tensor.contents %x overwrites %t : !torch.vtensor<[?],f32>, !torch.tensor<[?],f32>
  // CHECK-NEXT: torch.operator "torch.aten.new"(%arg0) : (!torch.vtensor<[?],f32>) -> !torch.int
  %o = torch.operator "torch.aten.new"(%x) : (!torch.vtensor<[?],f32>) -> !torch.int
  // CHECK-NEXT: torch_c.to_i64 %int-1{{$}}
  %i = torch_c.to_i64 %n
  // CHECK-NEXT: torch.runtime.assert %true, "holds"
  torch.runtime.assert %true, "holds"
  // CHECK-NEXT: torch.prim.If %true -> () {
  // CHECK-NEXT:   torch.prim.If.yield{{$}}
  // CHECK-NEXT: } else {
  torch.prim.If %true -> () {
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  //      CHECK: torch.prim.Loop %int-1, %true, init(%int-1) {
  //      CHECK:   torch.prim.Loop.condition %true, iter(%{{.*}} : !torch.int)
  // CHECK-NEXT: } : (!torch.int, !torch.bool, !torch.int) -> !torch.int
  %last = torch.prim.Loop %n, %true, init(%n) {
  ^bb0(%step: !torch.int, %sum: !torch.int):
    %next = torch.aten.add.int %sum, %step : !torch.int, !torch.int -> !torch.int
    torch.prim.Loop.condition %true, iter(%next : !torch.int)
  } : (!torch.int, !torch.bool, !torch.int) -> !torch.int
  return
}
