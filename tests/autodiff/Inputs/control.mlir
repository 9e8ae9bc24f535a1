// Cases for test_derivative_rules.py, which says what the capital letters in sizes mean.

func.func private @wave(%x: tensor<Nxf64>, %y: tensor<Nxf64>) -> tensor<Nxf64> {
  %z = linalg.map ins(%x, %y : tensor<Nxf64>, tensor<Nxf64>) outs(%x : tensor<Nxf64>) (%p: f64, %q: f64, %o: f64) {
    %0 = math.fma %p, %q, %p : f64
    %1 = math.sin %0 : f64
    linalg.yield %1 : f64
  }
  return %z : tensor<Nxf64>
}

func.func private @isEven(%i: index) -> i1 {
  %bit = arith.index_cast %i : index to i1
  %false = arith.constant false
  %even = arith.cmpi eq, %bit, %false : i1
  return %even : i1
}

func.func @counted_loop(%x: tensor<Nxf64>, %w: tensor<Nxf64>) -> (tensor<Nxf64>, tensor<Nxf64>) {
  %lower = arith.constant -3 : i32
  %upper = arith.constant 5 : i32
  %step = arith.constant 3 : i32
  %y:2 = scf.for %i = %lower to %upper step %step iter_args(%p = %x, %q = %w) -> (tensor<Nxf64>, tensor<Nxf64>) : i32 {
    %time = arith.sitofp %i : i32 to f64
    %times = linalg.fill ins(%time : f64) outs(%x : tensor<Nxf64>) -> tensor<Nxf64>
    %0 = func.call @wave(%p, %w) : (tensor<Nxf64>, tensor<Nxf64>) -> tensor<Nxf64>
    %1 = func.call @wave(%0, %times) : (tensor<Nxf64>, tensor<Nxf64>) -> tensor<Nxf64>
    scf.yield %q, %1 : tensor<Nxf64>, tensor<Nxf64>
  }
  return %y#0, %y#1 : tensor<Nxf64>, tensor<Nxf64>
}

func.func @loop_of_no_steps(%x: tensor<Nxf64>, %none: tensor<Zxf64>) -> (tensor<Nxf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %none, %c0 : tensor<Zxf64>
  %y = scf.for %i = %c1 to %n step %c1 iter_args(%p = %x) -> tensor<Nxf64> {
    %0 = func.call @wave(%p, %p) : (tensor<Nxf64>, tensor<Nxf64>) -> tensor<Nxf64>
    scf.yield %0 : tensor<Nxf64>
  }
  return %y : tensor<Nxf64>
}

func.func @scan_with_carried_weights(%xs: tensor<Mx3xf64>, %w: tensor<3x3xf64>, %h: tensor<1x3xf64>) -> (tensor<Mx3xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %xs, %c0 : tensor<Mx3xf64>
  %y:4 = scf.while (%i = %c0, %weights = %w, %state = %h, %ys = %xs) : (index, tensor<3x3xf64>, tensor<1x3xf64>, tensor<Mx3xf64>) -> (index, tensor<3x3xf64>, tensor<1x3xf64>, tensor<Mx3xf64>) {
    %more = arith.cmpi slt, %i, %n : index
    scf.condition(%more) %i, %weights, %state, %ys : index, tensor<3x3xf64>, tensor<1x3xf64>, tensor<Mx3xf64>
  } do {
  ^bb0(%i: index, %weights: tensor<3x3xf64>, %state: tensor<1x3xf64>, %ys: tensor<Mx3xf64>):
    %x = tensor.extract_slice %xs[%i, 0] [1, 3] [1, 1] : tensor<Mx3xf64> to tensor<1x3xf64>
    %0 = linalg.matmul ins(%state, %weights : tensor<1x3xf64>, tensor<3x3xf64>) outs(%x : tensor<1x3xf64>) -> tensor<1x3xf64>
    %1 = linalg.tanh ins(%0 : tensor<1x3xf64>) outs(%0 : tensor<1x3xf64>) -> tensor<1x3xf64>
    %2 = tensor.insert_slice %1 into %ys[%i, 0] [1, 3] [1, 1] : tensor<1x3xf64> into tensor<Mx3xf64>
    %next = arith.addi %i, %c1 : index
    scf.yield %next, %weights, %1, %2 : index, tensor<3x3xf64>, tensor<1x3xf64>, tensor<Mx3xf64>
  }
  return %y#3 : tensor<Mx3xf64>
}

// It runs for long enough that its tape grows, and does its work in the first region.
func.func @while_loop(%x: tensor<f64>, %w: tensor<f64>) -> (tensor<f64>) {
  %zero = arith.constant 0.0 : f64
  %one = arith.constant 1.0 : f64
  %limit = arith.constant 40.0 : f64
  %start = tensor.extract %x[] : tensor<f64>
  %y:2 = scf.while (%p = %start, %time = %zero) : (f64, f64) -> (f64, f64) {
    %bump = math.sin %p : f64
    %later = arith.addf %time, %one : f64
    %more = arith.cmpf olt, %later, %limit : f64
    scf.condition(%more) %later, %bump : f64, f64
  } do {
  ^bb0(%time: f64, %p: f64):
    %rate = tensor.extract %w[] : tensor<f64>
    %push = arith.divf %rate, %limit : f64
    %next = arith.addf %p, %push : f64
    scf.yield %next, %time : f64, f64
  }
  %result = tensor.from_elements %y#1 : tensor<f64>
  return %result : tensor<f64>
}

func.func @branches_in_a_loop(%x: tensor<Nxf64>, %w: tensor<Nxf64>, %m: tensor<NxNxf64>) -> (tensor<Nxf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%p = %x) -> tensor<Nxf64> {
    %even = func.call @isEven(%i) : (index) -> i1
    %next = scf.if %even -> tensor<Nxf64> {
      %0 = linalg.matvec ins(%m, %p : tensor<NxNxf64>, tensor<Nxf64>) outs(%w : tensor<Nxf64>) -> tensor<Nxf64>
      %1 = func.call @wave(%0, %p) : (tensor<Nxf64>, tensor<Nxf64>) -> tensor<Nxf64>
      scf.yield %1 : tensor<Nxf64>
    } else {
      %0 = scf.for %j = %c0 to %c3 step %c1 iter_args(%q = %w) -> tensor<Nxf64> {
        %1 = func.call @wave(%q, %p) : (tensor<Nxf64>, tensor<Nxf64>) -> tensor<Nxf64>
        scf.yield %1 : tensor<Nxf64>
      }
      scf.yield %0 : tensor<Nxf64>
    }
    scf.yield %next : tensor<Nxf64>
  }
  return %y : tensor<Nxf64>
}

func.func @triangular_loops(%x: tensor<Mxf64>) -> (tensor<Mxf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<Mxf64>
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%outer = %x) -> tensor<Mxf64> {
    %0 = scf.for %j = %c0 to %i step %c1 iter_args(%inner = %outer) -> tensor<Mxf64> {
      %p = tensor.extract %inner[%i] : tensor<Mxf64>
      %q = tensor.extract %inner[%j] : tensor<Mxf64>
      %1 = math.fma %p, %q, %q : f64
      %2 = math.sin %1 : f64
      %3 = tensor.insert %2 into %inner[%j] : tensor<Mxf64>
      scf.yield %3 : tensor<Mxf64>
    }
    scf.yield %0 : tensor<Mxf64>
  }
  return %y : tensor<Mxf64>
}

// Each step reads the whole of a carry that it updates in place, in all three ways.
func.func @cache(%start: tensor<Mx3xf64>, %x: tensor<3xf64>, %bias: tensor<Mxf64>) -> (tensor<3xf64>, tensor<Mx3xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %y:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %x, %cache = %start) -> (tensor<3xf64>, tensor<Mx3xf64>) {
    %scores = linalg.matvec ins(%cache, %h : tensor<Mx3xf64>, tensor<3xf64>) outs(%bias : tensor<Mxf64>) -> tensor<Mxf64>
    %0 = tensor.insert_slice %h into %cache[%i, 0] [1, 3] [1, 1] : tensor<3xf64> into tensor<Mx3xf64>
    %first = tensor.extract %scores[%c0] : tensor<Mxf64>
    %1 = tensor.insert %first into %0[%c3, %i] : tensor<Mx3xf64>
    %row = tensor.from_elements %c1 : tensor<index>
    %2 = kina.scatter(%h) into(%1)[%row] {
    ^bb0(%old: f64, %new: f64):
      %sum = arith.addf %old, %new : f64
      kina.yield %sum : f64
    } {axes = array<i64: 0>} : (tensor<3xf64>), (tensor<Mx3xf64>), (tensor<index>) -> tensor<Mx3xf64>
    %mixed = linalg.vecmat ins(%scores, %2 : tensor<Mxf64>, tensor<Mx3xf64>) outs(%h : tensor<3xf64>) -> tensor<3xf64>
    %next = linalg.tanh ins(%mixed : tensor<3xf64>) outs(%h : tensor<3xf64>) -> tensor<3xf64>
    scf.yield %next, %2 : tensor<3xf64>, tensor<Mx3xf64>
  }
  return %y#0, %y#1 : tensor<3xf64>, tensor<Mx3xf64>
}

func.func @growing_carry(%x: tensor<Nx2xf64>) -> (tensor<?x2xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %start = tensor.cast %x : tensor<Nx2xf64> to tensor<?x2xf64>
  %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%p = %start) -> tensor<?x2xf64> {
    %0 = linalg.tanh ins(%p : tensor<?x2xf64>) outs(%p : tensor<?x2xf64>) -> tensor<?x2xf64>
    %1 = tensor.concat dim(0) %0, %x : (tensor<?x2xf64>, tensor<Nx2xf64>) -> tensor<?x2xf64>
    scf.yield %1 : tensor<?x2xf64>
  }
  return %y : tensor<?x2xf64>
}

func.func @reshaped_reads_in_a_loop(%x: tensor<4x3xf64>, %s: tensor<2xf64>) -> (tensor<2xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %y = scf.for %i = %c0 to %c9 step %c1 iter_args(%p = %s) -> tensor<2xf64> {
    %flat = tensor.collapse_shape %x [[0, 1]] : tensor<4x3xf64> into tensor<12xf64>
    %pair = tensor.extract_slice %flat[%i] [2] [1] : tensor<12xf64> to tensor<2xf64>
    %0 = linalg.mul ins(%p, %pair : tensor<2xf64>, tensor<2xf64>) outs(%p : tensor<2xf64>) -> tensor<2xf64>
    %1 = linalg.sub ins(%pair, %0 : tensor<2xf64>, tensor<2xf64>) outs(%p : tensor<2xf64>) -> tensor<2xf64>
    scf.yield %1 : tensor<2xf64>
  }
  return %y : tensor<2xf64>
}

func.func @checkpoints(%x: tensor<Nxf64>, %w: tensor<Nxf64>) -> (tensor<Nxf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %y = scf.for %i = %c0 to %c2 step %c1 iter_args(%p = %x) -> tensor<Nxf64> {
    %next:2 = kina.checkpoint(%p) {
    ^bb0(%q: tensor<Nxf64>):
      %0 = scf.for %j = %c0 to %c2 step %c1 iter_args(%r = %q) -> tensor<Nxf64> {
        %1 = kina.checkpoint() {
          %2 = func.call @wave(%r, %w) : (tensor<Nxf64>, tensor<Nxf64>) -> tensor<Nxf64>
          kina.yield %2 : tensor<Nxf64>
        } : () -> tensor<Nxf64>
        scf.yield %1 : tensor<Nxf64>
      }
      kina.yield %0, %w : tensor<Nxf64>, tensor<Nxf64>
    } : (tensor<Nxf64>) -> (tensor<Nxf64>, tensor<Nxf64>)
    %mixed = func.call @wave(%next#0, %next#1) : (tensor<Nxf64>, tensor<Nxf64>) -> tensor<Nxf64>
    scf.yield %mixed : tensor<Nxf64>
  }
  return %y : tensor<Nxf64>
}

func.func @custom_gradient_in_a_loop(%x: tensor<Nxf64>) -> (tensor<Nxf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %y = scf.for %i = %c0 to %c2 step %c1 iter_args(%p = %x) -> tensor<Nxf64> {
    %next = kina.custom_gradient(%i, %p) {
    ^bb0(%j: index, %q: tensor<Nxf64>):
      %hidden = kina.stop_gradient(%q) : (tensor<Nxf64>) -> tensor<Nxf64>
      %0 = linalg.exp ins(%hidden : tensor<Nxf64>) outs(%q : tensor<Nxf64>) -> tensor<Nxf64>
      kina.yield %0 : tensor<Nxf64>
    }, {
    ^bb0(%j: index, %q: tensor<Nxf64>, %e: tensor<Nxf64>, %de: tensor<Nxf64>):
      %0 = linalg.mul ins(%e, %de : tensor<Nxf64>, tensor<Nxf64>) outs(%q : tensor<Nxf64>) -> tensor<Nxf64>
      kina.yield %0 : tensor<Nxf64>
    } : (index, tensor<Nxf64>) -> tensor<Nxf64>
    scf.yield %next : tensor<Nxf64>
  }
  return %y : tensor<Nxf64>
}

// The weights are large enough beside the state for their products to be taken after the loop.
func.func @recurrent_weights(%x: tensor<1x12xf64>, %w: tensor<12x12xf64>, %count: tensor<Nxf64>) -> (tensor<1x12xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %count, %c0 : tensor<Nxf64>
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%h = %x) -> tensor<1x12xf64> {
    %0 = linalg.matmul ins(%h, %w : tensor<1x12xf64>, tensor<12x12xf64>) outs(%x : tensor<1x12xf64>) -> tensor<1x12xf64>
    %1 = linalg.tanh ins(%0 : tensor<1x12xf64>) outs(%x : tensor<1x12xf64>) -> tensor<1x12xf64>
    %2 = tensor.collapse_shape %1 [[0, 1]] : tensor<1x12xf64> into tensor<12xf64>
    %3 = linalg.matvec ins(%w, %2 : tensor<12x12xf64>, tensor<12xf64>) outs(%2 : tensor<12xf64>) -> tensor<12xf64>
    %4 = tensor.expand_shape %3 [[0, 1]] output_shape [1, 12] : tensor<12xf64> into tensor<1x12xf64>
    %5 = linalg.tanh ins(%4 : tensor<1x12xf64>) outs(%x : tensor<1x12xf64>) -> tensor<1x12xf64>
    scf.yield %5 : tensor<1x12xf64>
  }
  return %y : tensor<1x12xf64>
}
