// What the optimiser relies on in the core IR of Torch ops.
// RUN: kina opt %s --split-input-file --kina-import | FileCheck %s

// A softmax takes a plain maximum, with no search for its index.
// CHECK-LABEL: @softmax
//   CHECK-NOT: {{linalg.index|kina.gather|kina.assert}}
//       CHECK: return
func.func @softmax(%x: !torch.vtensor<[?,?],f32>) -> !torch.vtensor<[?,?],f32> {
  %none = torch.constant.none
  %dim = torch.constant.int 1
  %y = torch.aten.softmax.int %x, %dim, %none : !torch.vtensor<[?,?],f32>, !torch.int, !torch.none -> !torch.vtensor<[?,?],f32>
  return %y : !torch.vtensor<[?,?],f32>
}

// -----

// A batch broadcasts through the contraction's maps.
// CHECK-LABEL: @batches
//   CHECK-NOT: linalg.generic
//       CHECK: linalg.generic {{.*}} ins(%arg0, %{{.*}} : tensor<5x?x3xf32>, tensor<3x4xf32>)
//   CHECK-NOT: linalg.generic
func.func @batches(%x: !torch.vtensor<[5,?,3],f32>, %w: !torch.vtensor<[1,3,4],f32>) -> !torch.vtensor<[5,?,4],f32> {
  %y = torch.aten.matmul %x, %w : !torch.vtensor<[5,?,3],f32>, !torch.vtensor<[1,3,4],f32> -> !torch.vtensor<[5,?,4],f32>
  return %y : !torch.vtensor<[5,?,4],f32>
}

// -----

// A recurrent layer is a loop, whatever its length.
// CHECK-LABEL: @recurrent
//       CHECK: scf.for
//       CHECK: linalg.matmul
//   CHECK-NOT: linalg.matmul
func.func @recurrent(%x: !torch.vtensor<[9,2,4],f32>, %h: !torch.vtensor<[1,2,4],f32>, %w: !torch.vtensor<[4,4],f32>) -> !torch.vtensor {
  %no = torch.constant.bool false
  %one = torch.constant.int 1
  %zero = torch.constant.float 0.0
  %weights = torch.prim.ListConstruct %w, %w : (!torch.vtensor<[4,4],f32>, !torch.vtensor<[4,4],f32>) -> !torch.list<vtensor>
  %y:2 = torch.aten.rnn_tanh.input %x, %h, %weights, %no, %one, %zero, %no, %no, %no : !torch.vtensor<[9,2,4],f32>, !torch.vtensor<[1,2,4],f32>, !torch.list<vtensor>, !torch.bool, !torch.int, !torch.float, !torch.bool, !torch.bool, !torch.bool -> !torch.vtensor, !torch.vtensor
  return %y#0 : !torch.vtensor
}
