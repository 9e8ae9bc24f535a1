// RUN: kina opt %s --kina-import | FileCheck %s
// RUN: kina opt %s | FileCheck %s --check-prefix=UPGRADED

// Convolutions and pools become the ops that have tuned kernels.

// CHECK-LABEL: @windows
// CHECK: kina.conv
// CHECK: kina.reduce_window
// UPGRADED-LABEL: @windows
// UPGRADED: tosa.conv2d {{.*}}acc_type = i32{{.*}}pad = array<i64: 1, 0, 1, 0>
func.func @windows(%x: tensor<1x8x8x4xi8>, %w: tensor<16x3x3x4xi8>, %b: tensor<16xi32>) -> tensor<1x2x2x16xi32> {
  %0 = "tosa.conv2d"(%x, %w, %b) {pad = [1, 1, 1, 1], stride = [2, 2], dilation = [1, 1],
      quantization_info = #tosa.conv_quant<input_zp = -128, weight_zp = 0>}
      : (tensor<1x8x8x4xi8>, tensor<16x3x3x4xi8>, tensor<16xi32>) -> tensor<1x4x4x16xi32>
  %1 = "tosa.max_pool2d"(%0) {kernel = [2, 2], stride = [2, 2], pad = [0, 0, 0, 0]}
      : (tensor<1x4x4x16xi32>) -> tensor<1x2x2x16xi32>
  return %1 : tensor<1x2x2x16xi32>
}

// Dynamic sizes that are known to be equal need no check, branch or gather.

// CHECK-LABEL: @dynamic
// CHECK-NOT: {{kina.assert|scf.if|tensor.extract }}
// CHECK: return
func.func @dynamic(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %0 = tosa.reduce_max %x {axis = 1 : i32} : (tensor<?x?xf32>) -> tensor<?x1xf32>
  %1 = tosa.sub %x, %0 : (tensor<?x?xf32>, tensor<?x1xf32>) -> tensor<?x?xf32>
  return %1 : tensor<?x?xf32>
}
