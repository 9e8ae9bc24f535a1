// Lists, tuples, optionals, literals, casts and control flow.
// RUN: for target in ref cpu; do \
// RUN:   kina run %s --target=$target --function=aggregates --input=2xf32=1,2 --input=i64=5 && \
// RUN:   kina run %s --target=$target --function=literals && \
// RUN:   kina run %s --target=$target --function=casts --input=2xi8=-1,2 --input=f64=0.5 && \
// RUN:   kina run %s --target=$target --function=loops --input=2xf32=1,3 --input=i64=3 || exit 1; \
// RUN: done > %t
// RUN: head -n 20 %t | FileCheck %s
// RUN: tail -n 20 %t | FileCheck %s

// CHECK-LABEL: @aggregates
//  CHECK-NEXT: 2xf32=1 2
//  CHECK-NEXT: i64=2
//  CHECK-NEXT: i1=1
//  CHECK-NEXT: i1=0
//  CHECK-NEXT: 2xf32=5 5
//  CHECK-NEXT: 2xi64=-1 5
func.func @aggregates(%x: !torch.vtensor<[2],f32>, %n: !torch.int) -> (!torch.tuple<vtensor<[2],f32>, int>, !torch.bool, !torch.bool, !torch.vtensor, !torch.vtensor, !torch.none) {
  %none = torch.constant.none
  %last = torch.constant.int -1
  %list = torch.prim.ListConstruct %last, %n : (!torch.int, !torch.int) -> !torch.list<int>
  %count = torch.aten.len.t %list : !torch.list<int> -> !torch.int
  %item = torch.aten.__getitem__.t %list, %last : !torch.list<int>, !torch.int -> !torch.int
  %maybe = torch.derefine %x : !torch.vtensor<[2],f32> to !torch.optional<vtensor<[2],f32>>
  %is_given = torch.aten.__isnot__ %maybe, %none : !torch.optional<vtensor<[2],f32>>, !torch.none -> !torch.bool
  %is_none = torch.aten.__is__ %maybe, %none : !torch.optional<vtensor<[2],f32>>, !torch.none -> !torch.bool
  %given = torch.prim.unchecked_cast %maybe : !torch.optional<vtensor<[2],f32>> -> !torch.vtensor<[2],f32>
  %pair = torch.prim.TupleConstruct %given, %count : !torch.vtensor<[2],f32>, !torch.int -> !torch.tuple<vtensor<[2],f32>, int>
  %parts:2 = torch.prim.TupleUnpack %pair : !torch.tuple<vtensor<[2],f32>, int> -> !torch.vtensor<[2],f32>, !torch.int
  %length = torch.prim.TupleIndex %pair, %last : !torch.tuple<vtensor<[2],f32>, int>, !torch.int -> !torch.int
  %sizes = torch.prim.ListConstruct %length : (!torch.int) -> !torch.list<int>
  %dtype = torch.prim.dtype %parts#0 : !torch.vtensor<[2],f32> -> !torch.int
  %device = torch.prim.device %x : !torch.vtensor<[2],f32> -> !torch.Device
  %full = torch.aten.full %sizes, %item, %dtype, %none, %device, %none : !torch.list<int>, !torch.int, !torch.int, !torch.none, !torch.Device, !torch.none -> !torch.vtensor
  %listed = torch.aten.tensor %list, %none : !torch.list<int>, !torch.none -> !torch.vtensor
  return %pair, %is_given, %is_none, %full, %listed, %none : !torch.tuple<vtensor<[2],f32>, int>, !torch.bool, !torch.bool, !torch.vtensor, !torch.vtensor, !torch.none
}

// CHECK-LABEL: @literals
//  CHECK-NEXT: 2xf32=1.5 3
//  CHECK-NEXT: 3xi1=1 0 1
//  CHECK-NEXT: 2xui8=255 1
//  CHECK-NEXT: 2xi64=-1 7
func.func @literals() -> (!torch.vtensor<[2],f32>, !torch.vtensor<[3],i1>, !torch.vtensor<[2],ui8>, !torch.vtensor<[2],si64>) {
  %weights = torch.vtensor.literal(dense_resource<weights> : tensor<2xf32>) : !torch.vtensor<[2],f32>
  %factor = torch.constant.number 1.5
  %cpu = torch.constant.device "cpu"
  %scaled = torch.aten.mul.Scalar %weights, %factor : !torch.vtensor<[2],f32>, !torch.number -> !torch.vtensor<[2],f32>
  %flags = torch.vtensor.literal(dense_resource<flags> : tensor<3xi1>) : !torch.vtensor<[3],i1>
  %bytes = torch.vtensor.literal(dense<[255, 1]> : tensor<2xui8>) : !torch.vtensor<[2],ui8>
  %signless = torch.vtensor.literal(dense<[-1, 7]> : tensor<2xi64>) : !torch.vtensor<[2],si64>
  return %scaled, %flags, %bytes, %signless : !torch.vtensor<[2],f32>, !torch.vtensor<[3],i1>, !torch.vtensor<[2],ui8>, !torch.vtensor<[2],si64>
}

// CHECK-LABEL: @casts
//  CHECK-NEXT: 2xf32=255 2
//  CHECK-NEXT: i64=2
//  CHECK-NEXT: i1=1
func.func @casts(%x: tensor<2xi8>, %scale: f64) -> (tensor<?xf32>, i64, i1) {
  %bytes = torch_c.from_builtin_tensor %x : tensor<2xi8> -> !torch.vtensor<[2],ui8>
  %factor = torch_c.from_f64 %scale
  %half = torch.aten.mul.Scalar %bytes, %factor : !torch.vtensor<[2],ui8>, !torch.float -> !torch.vtensor<[2],f32>
  %loose = torch.tensor_static_info_cast %half : !torch.vtensor<[2],f32> to !torch.vtensor<[?],f32>
  %doubled = func.call @twice(%loose) : (!torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32>
  %builtin = torch_c.to_builtin_tensor %doubled : !torch.vtensor<[?],f32> -> tensor<?xf32>
  %count = torch.aten.numel %doubled : !torch.vtensor<[?],f32> -> !torch.int
  %number = torch_c.to_i64 %count
  %is_set = torch.aten.Bool.float %factor : !torch.float -> !torch.bool
  %flag = torch_c.to_i1 %is_set
  return %builtin, %number, %flag : tensor<?xf32>, i64, i1
}

func.func private @twice(%x: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  %one = torch.constant.int 1
  %y = torch.aten.add.Tensor %x, %x, %one : !torch.vtensor<[?],f32>, !torch.vtensor<[?],f32>, !torch.int -> !torch.vtensor<[?],f32>
  return %y : !torch.vtensor<[?],f32>
}

// The first adds 0, then negates, then adds 2. The second doubles until the sum passes 20.
// CHECK-LABEL: @loops
//  CHECK-NEXT: 2xf32=1 -1
//  CHECK-NEXT: 2xf32=8 24
//  CHECK-NEXT: i64=2
func.func @loops(%x: !torch.vtensor<[2],f32>, %count: !torch.int) -> (!torch.vtensor, !torch.vtensor, !torch.int) {
  %true = torch.constant.bool true
  %none = torch.constant.none
  %one = torch.constant.int 1
  %two = torch.constant.int 2
  %limit = torch.constant.int 20
  %start = torch.tensor_static_info_cast %x : !torch.vtensor<[2],f32> to !torch.vtensor
  %counted = torch.prim.Loop %count, %true, init(%start) {
  ^bb0(%step: !torch.int, %y: !torch.vtensor):
    %is_second = torch.aten.eq.int %step, %one : !torch.int, !torch.int -> !torch.bool
    %next = torch.prim.If %is_second -> (!torch.vtensor) {
      %negated = torch.aten.neg %y : !torch.vtensor -> !torch.vtensor
      torch.prim.If.yield %negated : !torch.vtensor
    } else {
      %sum = torch.aten.add.Scalar %y, %step, %one : !torch.vtensor, !torch.int, !torch.int -> !torch.vtensor
      torch.prim.If.yield %sum : !torch.vtensor
    }
    torch.prim.Loop.condition %true, iter(%next : !torch.vtensor)
  } : (!torch.int, !torch.bool, !torch.vtensor) -> !torch.vtensor
  %tested:2 = torch.prim.Loop %limit, %true, init(%start, %limit) {
  ^bb0(%step: !torch.int, %y: !torch.vtensor, %previous: !torch.int):
    %next = torch.aten.mul.Scalar %y, %two : !torch.vtensor, !torch.int -> !torch.vtensor
    %sum = torch.aten.sum %next, %none : !torch.vtensor, !torch.none -> !torch.vtensor
    %is_small = torch.aten.le.Scalar %sum, %limit : !torch.vtensor, !torch.int -> !torch.vtensor
    %goes_on = torch.aten.Bool.Tensor %is_small : !torch.vtensor -> !torch.bool
    torch.prim.Loop.condition %goes_on, iter(%next, %step : !torch.vtensor, !torch.int)
  } : (!torch.int, !torch.bool, !torch.vtensor, !torch.int) -> (!torch.vtensor, !torch.int)
  return %counted, %tested#0, %tested#1 : !torch.vtensor, !torch.vtensor, !torch.int
}

{-#
  dialect_resources: {
    builtin: {
      weights: "0x040000000000803F00000040",
      flags: "0x01000000010001"
    }
  }
#-}
