// One pass takes every input dialect to core IR, without the check that `--kina-import` adds.
// RUN: kina opt %s --kina-lower-inputs | FileCheck %s --implicit-check-not=func.func \
// RUN:   --implicit-check-not='{{call|stablehlo\.|torch\.|tosa\.|memref| cf\.}}'

// The callee is inlined and dropped, and the sign moves from the type to the op and the entry.
// CHECK-LABEL: func.func @from_stablehlo
// CHECK-SAME: -> (tensor<4xi32> {kina.unsigned})
// CHECK: arith.maxui
func.func @from_stablehlo(%x: tensor<4xui32>, %y: tensor<4xui32>) -> tensor<4xui32> {
  %0 = call @larger(%x, %y) : (tensor<4xui32>, tensor<4xui32>) -> tensor<4xui32>
  return %0 : tensor<4xui32>
}

func.func private @larger(%x: tensor<4xui32>, %y: tensor<4xui32>) -> tensor<4xui32> {
  %0 = stablehlo.maximum %x, %y : tensor<4xui32>
  return %0 : tensor<4xui32>
}

// CHECK-LABEL: func.func @from_torch(%arg0: tensor<4xf32>) -> tensor<4xf32>
// CHECK: math.tanh
func.func @from_torch(%x: !torch.vtensor<[4],f32>) -> !torch.vtensor<[4],f32> {
  %0 = torch.aten.tanh %x : !torch.vtensor<[4],f32> -> !torch.vtensor<[4],f32>
  return %0 : !torch.vtensor<[4],f32>
}

// CHECK-LABEL: func.func @from_tosa
// CHECK: math.exp
func.func @from_tosa(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = tosa.exp %x : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// Branches become scf, and an entry's scalars and memrefs become tensors.
// CHECK-LABEL: func.func @branches(%arg0: tensor<i1>, %arg1: tensor<4xf32>) -> tensor<f32>
// CHECK: scf.if
// CHECK: tensor.extract %arg1
func.func @branches(%c: i1, %x: memref<4xf32>) -> f32 {
  cf.cond_br %c, ^read, ^skip
^read:
  %first = arith.constant 0 : index
  %element = memref.load %x[%first] : memref<4xf32>
  cf.br ^end(%element : f32)
^skip:
  %zero = arith.constant 0.0 : f32
  cf.br ^end(%zero : f32)
^end(%result: f32):
  return %result : f32
}
