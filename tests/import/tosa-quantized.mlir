// RUN: kina run %s --verify --input=1x1x1x4xi16=30000 '--input=2xui8=0 255' | FileCheck %s

// Quantised types are their storage, and i48 is i64. The sum is 4 * 127 * 30000 - 10^11, which is
// -1489.9 * 2^26.
// CHECK: 1x1x1x1xi64={{\[+}}-99984760000]
// CHECK: 1x1x1x1xi16={{\[+}}-1490]
// CHECK: 2xi8=-128 127

!q = !quant.uniform<i16:f32, 0.5>
!u = !quant.uniform<u8:f32, 0.25:128>
func.func @main(%x: tensor<1x1x1x4x!q>, %image: tensor<2x!u>) -> (tensor<1x1x1x1xi48>, tensor<1x1x1x1x!q>, tensor<2xi8>) {
  %w = "tosa.const"() {value = dense<127> : tensor<1x1x1x4xi8>} : () -> tensor<1x1x1x4x!quant.uniform<i8:f32, 0.1>>
  %b = "tosa.const"() {value = dense<-100000000000> : tensor<1xi48>} : () -> tensor<1xi48>
  %sum = "tosa.conv2d"(%x, %w, %b) {pad = [0, 0, 0, 0], stride = [1, 1], dilation = [1, 1],
      quantization_info = #tosa.conv_quant<input_zp = 0, weight_zp = 0>}
      : (tensor<1x1x1x4x!q>, tensor<1x1x1x4x!quant.uniform<i8:f32, 0.1>>, tensor<1xi48>) -> tensor<1x1x1x1xi48>
  %y = "tosa.rescale"(%sum) {input_zp = 0 : i32, output_zp = 0 : i32, multiplier = [16384 : i32], shift = [40 : i32],
      scale32 = false, double_round = false, per_channel = false} : (tensor<1x1x1x1xi48>) -> tensor<1x1x1x1x!q>
  %z = tosa.rescale %image {input_zp = 128 : i32, output_zp = 0 : i32, multiplier = array<i32: 1073741824>, shift = array<i8: 30>,
      scale32 = true, double_round = false, per_channel = false} : (tensor<2x!u>) -> tensor<2xi8>
  return %sum, %y, %z : tensor<1x1x1x1xi48>, tensor<1x1x1x1x!q>, tensor<2xi8>
}
