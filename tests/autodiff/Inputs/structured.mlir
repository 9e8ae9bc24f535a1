// Cases for test_derivative_rules.py, which says what the capital letters in sizes mean.
#a = affine_map<(i) -> (i)>
#a_ = affine_map<(i) -> ()>
#ab = affine_map<(i, j) -> (i, j)>
#ba = affine_map<(i, j) -> (j, i)>
#row = affine_map<(i, j) -> (i)>
#col = affine_map<(i, j) -> (j)>
#all = affine_map<(i, j) -> ()>

func.func @broadcasts(%x: tensor<Nx3xf64>, %r: tensor<Nxf64>, %c: tensor<1x3xf64>, %s: tensor<f64>) -> (tensor<Nx3xf64>) {
  %y = linalg.generic {indexing_maps = [#row, affine_map<(i, j) -> (0, j)>, #all, #ab], iterator_types = ["parallel", "parallel"]}
      ins(%r, %c, %s : tensor<Nxf64>, tensor<1x3xf64>, tensor<f64>) outs(%x : tensor<Nx3xf64>) {
  ^bb0(%p: f64, %q: f64, %t: f64, %old: f64):
    %0 = math.fma %p, %q, %t : f64
    %1 = arith.mulf %0, %old : f64
    %2 = math.tanh %1 : f64
    linalg.yield %2 : f64
  } -> tensor<Nx3xf64>
  return %y : tensor<Nx3xf64>
}

func.func @two_results_and_a_repeated_operand(%x: tensor<NxNxf64>) -> (tensor<NxNxf64>, tensor<NxNxf64>) {
  %y:2 = linalg.generic {indexing_maps = [#ab, #ab, #ba, #ba, #ab], iterator_types = ["parallel", "parallel"]}
      ins(%x, %x, %x : tensor<NxNxf64>, tensor<NxNxf64>, tensor<NxNxf64>) outs(%x, %x : tensor<NxNxf64>, tensor<NxNxf64>) {
  ^bb0(%p: f64, %q: f64, %t: f64, %o: f64, %u: f64):
    %0 = arith.mulf %p, %q : f64
    %1 = math.exp %0 : f64
    %2 = arith.subf %1, %t : f64
    linalg.yield %1, %2 : f64, f64
  } -> (tensor<NxNxf64>, tensor<NxNxf64>)
  return %y#0, %y#1 : tensor<NxNxf64>, tensor<NxNxf64>
}

func.func @captured_scalars(%x: tensor<Nxf64>, %s: tensor<2xf64>) -> (tensor<Nxf64>, tensor<Nxf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %p = tensor.extract %s[%c0] : tensor<2xf64>
  %q = tensor.extract %s[%c1] : tensor<2xf64>
  %k = arith.mulf %p, %q : f64
  %filled = linalg.fill ins(%k : f64) outs(%x : tensor<Nxf64>) -> tensor<Nxf64>
  %y = linalg.map ins(%x : tensor<Nxf64>) outs(%x : tensor<Nxf64>) (%e: f64, %o: f64) {
    %0 = arith.mulf %e, %k : f64
    linalg.yield %0 : f64
  }
  return %y, %filled : tensor<Nxf64>, tensor<Nxf64>
}

func.func @matmul(%a: tensor<NxMxf64>, %b: tensor<Mx2xf64>, %c: tensor<Nx2xf64>) -> (tensor<Nx2xf64>) {
  %y = linalg.matmul ins(%a, %b : tensor<NxMxf64>, tensor<Mx2xf64>) outs(%c : tensor<Nx2xf64>) -> tensor<Nx2xf64>
  return %y : tensor<Nx2xf64>
}

func.func @matmul_of_itself(%a: tensor<2xNxNxf64>) -> (tensor<2xNxNxf64>) {
  %y = linalg.batch_matmul ins(%a, %a : tensor<2xNxNxf64>, tensor<2xNxNxf64>) outs(%a : tensor<2xNxNxf64>) -> tensor<2xNxNxf64>
  return %y : tensor<2xNxNxf64>
}

func.func @matmul_with_nothing_to_contract(%a: tensor<3xZxf64>, %b: tensor<Zx2xf64>, %c: tensor<3x2xf64>) -> (tensor<3x2xf64>) {
  %y = linalg.matmul ins(%a, %b : tensor<3xZxf64>, tensor<Zx2xf64>) outs(%c : tensor<3x2xf64>) -> tensor<3x2xf64>
  return %y : tensor<3x2xf64>
}

func.func @contraction(%a: tensor<Mx2xNxf64>, %b: tensor<2x3xMxf64>, %c: tensor<3xNx2xf64>) -> (tensor<3xNx2xf64>) {
  %y = linalg.contract indexing_maps = [affine_map<(b, m, n, k) -> (k, b, m)>, affine_map<(b, m, n, k) -> (b, n, k)>, affine_map<(b, m, n, k) -> (n, m, b)>]
      ins(%a, %b : tensor<Mx2xNxf64>, tensor<2x3xMxf64>) outs(%c : tensor<3xNx2xf64>) -> tensor<3xNx2xf64>
  return %y : tensor<3xNx2xf64>
}

func.func @complex_matvec(%a: tensor<NxMxcomplex<f64>>, %v: tensor<Mxcomplex<f64>>, %c: tensor<Nxcomplex<f64>>) -> (tensor<Nxcomplex<f64>>) {
  %y = linalg.matvec ins(%a, %v : tensor<NxMxcomplex<f64>>, tensor<Mxcomplex<f64>>) outs(%c : tensor<Nxcomplex<f64>>) -> tensor<Nxcomplex<f64>>
  return %y : tensor<Nxcomplex<f64>>
}

func.func @sum_over_separate_loops(%x: tensor<Nxf64>, %y: tensor<Mxf64>, %s: tensor<f64>) -> (tensor<f64>) {
  %sum = linalg.generic {indexing_maps = [#row, #col, #all], iterator_types = ["reduction", "reduction"]}
      ins(%x, %y : tensor<Nxf64>, tensor<Mxf64>) outs(%s : tensor<f64>) {
  ^bb0(%p: f64, %q: f64, %acc: f64):
    %0 = math.sin %p : f64
    %1 = arith.addf %0, %q : f64
    %2 = arith.addf %1, %acc : f64
    linalg.yield %2 : f64
  } -> tensor<f64>
  return %sum : tensor<f64>
}

func.func @extrema(%x: tensor<NxMxf64>, %r: tensor<Nxf64>, %c: tensor<Mxf64>) -> (tensor<Nxf64>, tensor<Mxf64>) {
  %high = linalg.reduce { arith.maximumf } ins(%x : tensor<NxMxf64>) outs(%r : tensor<Nxf64>) dimensions = [1]
  %low = linalg.reduce ins(%x : tensor<NxMxf64>) outs(%c : tensor<Mxf64>) dimensions = [0] (%e: f64, %acc: f64) {
    %0 = math.sin %e : f64
    %1 = arith.minimumf %acc, %0 : f64
    linalg.yield %1 : f64
  }
  return %high, %low : tensor<Nxf64>, tensor<Mxf64>
}

func.func @product(%x: tensor<Nx2xMxf64>, %c: tensor<2xf64>) -> (tensor<2xf64>) {
  %y = linalg.reduce { arith.mulf } ins(%x : tensor<Nx2xMxf64>) outs(%c : tensor<2xf64>) dimensions = [0, 2]
  return %y : tensor<2xf64>
}

func.func @coupled_reduction(%x: tensor<NxMxf64>, %c: tensor<Mxf64>, %d: tensor<Mxf64>) -> (tensor<Mxf64>, tensor<Mxf64>) {
  %y:2 = linalg.generic {indexing_maps = [#ab, #col, #col], iterator_types = ["reduction", "parallel"]}
      ins(%x : tensor<NxMxf64>) outs(%c, %d : tensor<Mxf64>, tensor<Mxf64>) {
  ^bb0(%e: f64, %p: f64, %q: f64):
    %0 = arith.addf %p, %e : f64
    %1 = arith.mulf %q, %p : f64
    %2 = math.cos %1 : f64
    linalg.yield %0, %2 : f64, f64
  } -> (tensor<Mxf64>, tensor<Mxf64>)
  return %y#0, %y#1 : tensor<Mxf64>, tensor<Mxf64>
}

func.func @windowed_map(%x: tensor<9xf64>, %w: tensor<3xf64>, %c: tensor<4xf64>) -> (tensor<4xf64>) {
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (2 * i + j)>, #col, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x, %w : tensor<9xf64>, tensor<3xf64>) outs(%c : tensor<4xf64>) {
  ^bb0(%p: f64, %q: f64, %acc: f64):
    %0 = arith.mulf %p, %q : f64
    %1 = arith.addf %acc, %0 : f64
    linalg.yield %1 : f64
  } -> tensor<4xf64>
  return %y : tensor<4xf64>
}

func.func @diagonal_and_column(%x: tensor<NxNxf64>, %v: tensor<Nxf64>) -> (tensor<Nxf64>) {
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i, i)>, affine_map<(i) -> (i, 0)>, #a], iterator_types = ["parallel"]}
      ins(%x, %x : tensor<NxNxf64>, tensor<NxNxf64>) outs(%v : tensor<Nxf64>) {
  ^bb0(%p: f64, %q: f64, %o: f64):
    %0 = arith.mulf %p, %q : f64
    linalg.yield %0 : f64
  } -> tensor<Nxf64>
  return %y : tensor<Nxf64>
}

func.func @extract_in_a_body(%x: tensor<NxMxf64>, %table: tensor<2x3xf64>, %s: tensor<f64>) -> (tensor<NxMxf64>) {
  %c2 = arith.constant 2 : index
  %y = linalg.generic {indexing_maps = [#ab], iterator_types = ["parallel", "parallel"]} outs(%x : tensor<NxMxf64>) {
  ^bb0(%e: f64):
    %j = linalg.index 1 : index
    %k = arith.remui %j, %c2 : index
    %p = tensor.extract %table[%k, %c2] : tensor<2x3xf64>
    %q = tensor.extract %s[] : tensor<f64>
    %0 = math.fma %p, %e, %q : f64
    %1 = arith.mulf %0, %p : f64
    linalg.yield %1 : f64
  } -> tensor<NxMxf64>
  return %y : tensor<NxMxf64>
}

func.func @logistic(%x: tensor<Nxf64>, %n: tensor<Nxf64>) -> (tensor<Nxf64>) {
  %one = arith.constant 1.0 : f64
  %ones = linalg.fill ins(%one : f64) outs(%x : tensor<Nxf64>) -> tensor<Nxf64>
  %e = linalg.exp ins(%x : tensor<Nxf64>) outs(%x : tensor<Nxf64>) -> tensor<Nxf64>
  %d = linalg.add ins(%ones, %e : tensor<Nxf64>, tensor<Nxf64>) outs(%x : tensor<Nxf64>) -> tensor<Nxf64>
  %y = linalg.generic {indexing_maps = [#a, #a, #a, #a], iterator_types = ["parallel"]}
      ins(%ones, %n, %d : tensor<Nxf64>, tensor<Nxf64>, tensor<Nxf64>) outs(%x : tensor<Nxf64>) {
  ^bb0(%p: f64, %q: f64, %r: f64, %o: f64):
    %0 = arith.divf %p, %r : f64
    %1 = arith.divf %q, %r : f64
    %2 = math.fma %0, %1, %r : f64
    linalg.yield %2 : f64
  } -> tensor<Nxf64>
  return %y : tensor<Nxf64>
}

func.func @scalars(%x: tensor<f64>, %v: tensor<Nxf64>) -> (tensor<3xf64>, tensor<Nxf64>) {
  %one = arith.constant 1.0 : f64
  %c1 = arith.constant 1 : index
  %s = tensor.extract %x[] : tensor<f64>
  %e = math.exp %s : f64
  %d = arith.addf %e, %one : f64
  %q = arith.divf %s, %d : f64
  %old = tensor.extract %v[%c1] : tensor<Nxf64>
  %new = arith.mulf %old, %q : f64
  %w = tensor.insert %new into %v[%c1] : tensor<Nxf64>
  %y = tensor.from_elements %q, %one, %q : tensor<3xf64>
  return %y, %w : tensor<3xf64>, tensor<Nxf64>
}

func.func @slices(%x: tensor<NxMxf64>, %v: tensor<2xf64>) -> (tensor<2x2xf64>, tensor<2x2xf64>, tensor<2xf64>, tensor<NxMxf64>) {
  %p = tensor.extract_slice %x[0, 1] [2, 2] [2, 1] : tensor<NxMxf64> to tensor<2x2xf64>
  %q = tensor.extract_slice %x[2, 2] [2, 2] [1, 2] : tensor<NxMxf64> to tensor<2x2xf64>
  %r = tensor.extract_slice %x[3, 0] [1, 2] [1, 1] : tensor<NxMxf64> to tensor<2xf64>
  %y = tensor.insert_slice %v into %x[1, 1] [2, 1] [2, 1] : tensor<2xf64> into tensor<NxMxf64>
  return %p, %q, %r, %y : tensor<2x2xf64>, tensor<2x2xf64>, tensor<2xf64>, tensor<NxMxf64>
}

func.func @reshapes(%x: tensor<Nx6xf64>) -> (tensor<?xf64>, tensor<?x3xf64>) {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %any = tensor.cast %x : tensor<Nx6xf64> to tensor<?x6xf64>
  %n = tensor.dim %any, %c0 : tensor<?x6xf64>
  %split = tensor.expand_shape %any [[0], [1, 2]] output_shape [%n, 2, 3] : tensor<?x6xf64> into tensor<?x2x3xf64>
  %flat = tensor.collapse_shape %split [[0, 1, 2]] : tensor<?x2x3xf64> into tensor<?xf64>
  %rows = arith.muli %n, %c2 : index
  %shape = tensor.from_elements %rows, %c3 : tensor<2xindex>
  %y = tensor.reshape %x(%shape) : (tensor<Nx6xf64>, tensor<2xindex>) -> tensor<?x3xf64>
  return %flat, %y : tensor<?xf64>, tensor<?x3xf64>
}

func.func @pad_and_concat(%x: tensor<Nx2xf64>, %s: tensor<f64>, %none: tensor<NxZxf64>) -> (tensor<Nx?xf64>) {
  %value = tensor.extract %s[] : tensor<f64>
  %padded = tensor.pad %x low[0, 1] high[0, 2] {
  ^bb0(%i: index, %j: index):
    tensor.yield %value : f64
  } : tensor<Nx2xf64> to tensor<Nx5xf64>
  %y = tensor.concat dim(1) %x, %none, %padded, %x : (tensor<Nx2xf64>, tensor<NxZxf64>, tensor<Nx5xf64>, tensor<Nx2xf64>) -> tensor<Nx?xf64>
  return %y : tensor<Nx?xf64>
}

func.func @barrier(%x: tensor<Nxf64>, %y: tensor<f64>) -> (tensor<Nxf64>) {
  %kept:2 = kina.barrier(%x, %y) : (tensor<Nxf64>, tensor<f64>) -> (tensor<Nxf64>, tensor<f64>)
  %z = linalg.square ins(%kept#0 : tensor<Nxf64>) outs(%x : tensor<Nxf64>) -> tensor<Nxf64>
  return %z : tensor<Nxf64>
}
