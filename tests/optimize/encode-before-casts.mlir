// RUN: kina opt %s --kina-import --kina-optimize='cpu=x86-64-v3 triple=x86_64-linux-gnu' \
// RUN:   | FileCheck %s --implicit-check-not=arith.extf

// The weights are packed as they are, and cast inside the product.
// CHECK-LABEL: @casts(
// CHECK: %[[PACKED:.+]] = linalg.generic {{.*}} outs({{.*}}xbf16, #kina.panels
// CHECK: linalg.generic {{.*}}"reduction"{{.*}} ins(%arg0, %[[PACKED]] :
// CHECK: arith.extf {{.*}} : bf16 to f32
func.func @casts(%x: tensor<4x64xf32>, %w: tensor<64x96xbf16>, %init: tensor<4x96xf32>)
    -> tensor<4x96xf32> {
  %wide = arith.extf %w : tensor<64x96xbf16> to tensor<64x96xf32>
  %0 = linalg.matmul ins(%x, %wide : tensor<4x64xf32>, tensor<64x96xf32>)
      outs(%init : tensor<4x96xf32>) -> tensor<4x96xf32>
  return %0 : tensor<4x96xf32>
}

// CHECK-LABEL: @dynamic(
// CHECK: %[[PACKED:.+]] = linalg.generic {{.*}} outs({{.*}}xbf16, #kina.panels
// CHECK: linalg.generic {{.*}}"reduction"{{.*}} ins(%arg0, %[[PACKED]] :
// CHECK: arith.extf {{.*}} : bf16 to f32
func.func @dynamic(%x: tensor<4x?xf32>, %w: tensor<?x?xbf16>, %init: tensor<4x?xf32>)
    -> tensor<4x?xf32> {
  %wide = arith.extf %w : tensor<?x?xbf16> to tensor<?x?xf32>
  %0 = linalg.matmul ins(%x, %wide : tensor<4x?xf32>, tensor<?x?xf32>)
      outs(%init : tensor<4x?xf32>) -> tensor<4x?xf32>
  return %0 : tensor<4x?xf32>
}
