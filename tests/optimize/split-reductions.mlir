// RUN: kina run %s --input=f32=-0.0 --input=i64=-5 | FileCheck %s

// Both reductions are long enough for threads to share, whatever the parts then start from.
// CHECK: f32=-0
// CHECK: i64=-5
func.func @main(%real: tensor<f32>, %whole: tensor<i64>) -> (tensor<f32>, tensor<i64>) {
  %for_reals = tensor.empty() : tensor<256x256xf32>
  %reals = linalg.broadcast ins(%real : tensor<f32>) outs(%for_reals : tensor<256x256xf32>) dimensions = [0, 1]
  %sum = linalg.reduce { arith.addf } ins(%reals : tensor<256x256xf32>) outs(%real : tensor<f32>) dimensions = [0, 1]

  %number = tensor.extract %whole[] : tensor<i64>
  %index = arith.index_cast %number : i64 to index
  %for_indices = tensor.empty() : tensor<256x256xindex>
  %indices = linalg.fill ins(%index : index) outs(%for_indices : tensor<256x256xindex>) -> tensor<256x256xindex>
  %low = arith.constant dense<-100> : tensor<index>
  %maximum = linalg.reduce { arith.maxsi } ins(%indices : tensor<256x256xindex>) outs(%low : tensor<index>) dimensions = [0, 1]
  %largest = arith.index_cast %maximum : tensor<index> to tensor<i64>
  return %sum, %largest : tensor<f32>, tensor<i64>
}
