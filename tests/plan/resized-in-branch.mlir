// RUN: kina run %s --verify --input=8xf32=1,2,3,4,5,6,7,8 --input=i1=1 | FileCheck %s

// %grown starts as %doubled, and is the last to use it, but no longer fits into its memory.
// CHECK: f32=576
// CHECK: f32=204
func.func @main(%x: tensor<8xf32>, %flag: tensor<i1>) -> (tensor<f32>, tensor<f32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %doubled = stablehlo.add %x, %x : tensor<8xf32>
  %squared = stablehlo.multiply %x, %x : tensor<8xf32>
  %grows = tensor.extract %flag[] : tensor<i1>
  %chosen:2 = scf.if %grows -> (tensor<64xf32>, tensor<8xf32>) {
    %start = tensor.cast %doubled : tensor<8xf32> to tensor<?xf32>
    %end = scf.for %i = %c0 to %c3 step %c1 iter_args(%part = %start) -> tensor<?xf32> {
      %twice = tensor.concat dim(0) %part, %part : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
      scf.yield %twice : tensor<?xf32>
    }
    %grown = tensor.cast %end : tensor<?xf32> to tensor<64xf32>
    scf.yield %grown, %squared : tensor<64xf32>, tensor<8xf32>
  } else {
    %zeros = arith.constant dense<0.0> : tensor<64xf32>
    scf.yield %zeros, %x : tensor<64xf32>, tensor<8xf32>
  }
  %zero = arith.constant dense<0.0> : tensor<f32>
  %first = linalg.reduce { arith.addf } ins(%chosen#0 : tensor<64xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  %second = linalg.reduce { arith.addf } ins(%chosen#1 : tensor<8xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  return %first, %second : tensor<f32>, tensor<f32>
}
