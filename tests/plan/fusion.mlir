// RUN: kina opt %s --kina-import --kina-optimize='cpu=x86-64-v3 triple=x86_64-linux-gnu' \
// RUN:   --kina-print-plan -o /dev/null | FileCheck %s

// CHECK-LABEL: plan @shared_values_stay_in_registers
// CHECK-NEXT: kernel map[100x30] stores 1
// CHECK-NEXT: arena 0 bytes
func.func @shared_values_stay_in_registers(%x: tensor<100x30xf32>, %bias: tensor<30xf32>) -> tensor<100x30xf32> {
  %0 = stablehlo.broadcast_in_dim %bias, dims = [1] : (tensor<30xf32>) -> tensor<100x30xf32>
  %1 = stablehlo.add %x, %0 : tensor<100x30xf32>
  %2 = stablehlo.tanh %1 : tensor<100x30xf32>
  %3 = stablehlo.multiply %1, %2 : tensor<100x30xf32>
  return %3 : tensor<100x30xf32>
}

// CHECK-LABEL: plan @normalising_is_one_row_program
// CHECK-NEXT: kernel map[64x50] reduce-rows[64][50] map[64x50] stores 1
// CHECK-NEXT: arena 0 bytes
func.func @normalising_is_one_row_program(%x: tensor<64x50xf32>) -> tensor<64x50xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.exponential %x : tensor<64x50xf32>
  %1 = stablehlo.reduce(%0 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<64x50xf32>, tensor<f32>) -> tensor<64xf32>
  %2 = stablehlo.broadcast_in_dim %1, dims = [0] : (tensor<64xf32>) -> tensor<64x50xf32>
  %3 = stablehlo.divide %0, %2 : tensor<64x50xf32>
  return %3 : tensor<64x50xf32>
}

// CHECK-LABEL: plan @broadcast_into_reduction_is_never_stored
// CHECK-NEXT: kernel reduce-rows[1000][2000] stores 1
// CHECK-NEXT: arena 0 bytes
func.func @broadcast_into_reduction_is_never_stored(%a: tensor<1000xf32>, %b: tensor<2000xf32>) -> tensor<1000xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.broadcast_in_dim %a, dims = [0] : (tensor<1000xf32>) -> tensor<1000x2000xf32>
  %1 = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<2000xf32>) -> tensor<1000x2000xf32>
  %2 = stablehlo.maximum %0, %1 : tensor<1000x2000xf32>
  %3 = stablehlo.reduce(%2 init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<1000x2000xf32>, tensor<f32>) -> tensor<1000xf32>
  return %3 : tensor<1000xf32>
}

// The weights are packed once, and the activation is the product's epilogue.
// CHECK-LABEL: plan @dense.initialize
// CHECK-NEXT: kernel pack[512x400] stores 1
// CHECK-LABEL: plan @dense
// CHECK-NEXT: kernel contract[50x512][400] stores 1
// CHECK-NEXT: arena 0 bytes
func.func @dense(%w: tensor<400x512xf32> {kina.constant}, %x: tensor<50x400xf32>) -> tensor<50x512xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<50x400xf32>, tensor<400x512xf32>) -> tensor<50x512xf32>
  %1 = stablehlo.tanh %0 : tensor<50x512xf32>
  return %1 : tensor<50x512xf32>
}

// The arena holds the two packed operands, 16 kB each, and not the 256 kB of scores.
// CHECK-LABEL: plan @attention_stores_no_scores
// CHECK-COUNT-2: kernel pack
// CHECK-NEXT: kernel contract[4x128x128][8] reduce-rows[4x128][128] contract[4x128x8][128] stores 1
// CHECK-NEXT: arena 32768 bytes
func.func @attention_stores_no_scores(%q: tensor<4x128x8xf32>, %k: tensor<4x128x8xf32>, %v: tensor<4x128x8xf32>) -> tensor<4x128x8xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.dot_general %q, %k, batching_dims = [0] x [0], contracting_dims = [2] x [2] : (tensor<4x128x8xf32>, tensor<4x128x8xf32>) -> tensor<4x128x128xf32>
  %1 = stablehlo.exponential %0 : tensor<4x128x128xf32>
  %2 = stablehlo.reduce(%1 init: %zero) applies stablehlo.add across dimensions = [2] : (tensor<4x128x128xf32>, tensor<f32>) -> tensor<4x128xf32>
  %3 = stablehlo.dot_general %1, %v, batching_dims = [0] x [0], contracting_dims = [2] x [1] : (tensor<4x128x128xf32>, tensor<4x128x8xf32>) -> tensor<4x128x8xf32>
  %4 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : (tensor<4x128xf32>) -> tensor<4x128x8xf32>
  %5 = stablehlo.divide %3, %4 : tensor<4x128x8xf32>
  return %5 : tensor<4x128x8xf32>
}

// CHECK-LABEL: plan @producer_writes_into_padding
// CHECK-NEXT: kernel reduce-columns[40x30][20] stores 1
// CHECK-NEXT: kernel map[30] stores 1
// CHECK-NEXT: arena 0 bytes
func.func @producer_writes_into_padding(%x: tensor<20x40x30xf32>) -> tensor<41x30xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %0 = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0] : (tensor<20x40x30xf32>, tensor<f32>) -> tensor<40x30xf32>
  %1 = stablehlo.pad %0, %zero, low = [1, 0], high = [0, 0], interior = [0, 0] : (tensor<40x30xf32>, tensor<f32>) -> tensor<41x30xf32>
  return %1 : tensor<41x30xf32>
}
