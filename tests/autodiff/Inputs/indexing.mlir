// Cases for test_derivative_rules.py, which says what the capital letters in sizes mean.

func.func @gather(%x: tensor<Nx2xMxf64>) -> (tensor<2x3x2xf64>) {
  %i = arith.constant dense<[[0, 0, 9], [-1, 2, 3]]> : tensor<2x3xindex>
  %j = arith.constant dense<[[1, 1, 4], [1, -7, 5]]> : tensor<2x3xindex>
  %y = kina.gather %x[%i, %j] {axes = array<i64: 0, 2>} : (tensor<Nx2xMxf64>, tensor<2x3xindex>, tensor<2x3xindex>) -> tensor<2x3x2xf64>
  return %y : tensor<2x3x2xf64>
}

func.func @gather_from_nothing(%x: tensor<Zx2xf64>) -> (tensor<3x2xf64>) {
  %i = arith.constant dense<[0, 1, -1]> : tensor<3xindex>
  %y = kina.gather %x[%i] {axes = array<i64: 0>} : (tensor<Zx2xf64>, tensor<3xindex>) -> tensor<3x2xf64>
  return %y : tensor<3x2xf64>
}

func.func @scatters(%x: tensor<MxNxf64>, %u: tensor<2x3xMxf64>) -> (tensor<MxNxf64>, tensor<MxNxf64>, tensor<MxNxf64>) {
  %i = arith.constant dense<[[0, 2, 9], [-1, 2, 0]]> : tensor<2x3xindex>
  %sum = kina.scatter(%u) into(%x)[%i] {
  ^bb0(%old: f64, %new: f64):
    %0 = arith.addf %old, %new : f64
    kina.yield %0 : f64
  } {axes = array<i64: 1>} : (tensor<2x3xMxf64>), (tensor<MxNxf64>), (tensor<2x3xindex>) -> tensor<MxNxf64>
  %last = kina.scatter(%u) into(%x)[%i] {
  ^bb0(%old: f64, %new: f64):
    kina.yield %new : f64
  } {axes = array<i64: 1>} : (tensor<2x3xMxf64>), (tensor<MxNxf64>), (tensor<2x3xindex>) -> tensor<MxNxf64>
  %product = kina.scatter(%u) into(%x)[%i] {
  ^bb0(%old: f64, %new: f64):
    %0 = arith.mulf %old, %new : f64
    kina.yield %0 : f64
  } {axes = array<i64: 1>} : (tensor<2x3xMxf64>), (tensor<MxNxf64>), (tensor<2x3xindex>) -> tensor<MxNxf64>
  return %sum, %last, %product : tensor<MxNxf64>, tensor<MxNxf64>, tensor<MxNxf64>
}

func.func @sort(%keys: tensor<NxMxf64>, %values: tensor<NxMxf64>) -> (tensor<NxMxf64>, tensor<NxMxf64>) {
  %y:2 = kina.sort(%keys, %values) {
  ^bb0(%a: f64, %p: f64, %b: f64, %q: f64):
    %0 = arith.cmpf ogt, %a, %b : f64
    kina.yield %0 : i1
  } {axis = 0} : (tensor<NxMxf64>, tensor<NxMxf64>) -> (tensor<NxMxf64>, tensor<NxMxf64>)
  return %y#0, %y#1 : tensor<NxMxf64>, tensor<NxMxf64>
}

func.func @scans(%x: tensor<NxMxf64>) -> (tensor<NxMxf64>, tensor<NxMxf64>, tensor<NxMxf64>) {
  %sums = kina.scan(%x) {
  ^bb0(%acc: f64, %e: f64):
    %0 = arith.addf %acc, %e : f64
    kina.yield %0 : f64
  } {axis = 1} : (tensor<NxMxf64>) -> tensor<NxMxf64>
  %y:2 = kina.scan(%x, %sums) {
  ^bb0(%a: f64, %b: f64, %p: f64, %q: f64):
    %0 = arith.mulf %a, %p : f64
    %1 = math.fma %b, %p, %q : f64
    kina.yield %0, %1 : f64, f64
  } {axis = 0, reverse} : (tensor<NxMxf64>, tensor<NxMxf64>) -> (tensor<NxMxf64>, tensor<NxMxf64>)
  return %sums, %y#0, %y#1 : tensor<NxMxf64>, tensor<NxMxf64>, tensor<NxMxf64>
}

func.func @fft(%x: tensor<NxMxcomplex<f64>>) -> (tensor<NxMxcomplex<f64>>) {
  %y = kina.fft(%x) {axis = 1} : (tensor<NxMxcomplex<f64>>) -> tensor<NxMxcomplex<f64>>
  %z = kina.fft(%y) {axis = 0, inverse} : (tensor<NxMxcomplex<f64>>) -> tensor<NxMxcomplex<f64>>
  return %z : tensor<NxMxcomplex<f64>>
}
