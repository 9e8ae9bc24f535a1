// RUN: kina opt %s --split-input-file --verify-diagnostics --kina-import

func.func @main(%c: i1, %x: memref<2xf32>, %y: memref<2xf32>) -> memref<2xf32> {
  // expected-error@+1 {{'arith.select' op is not supported on memrefs}}
  %0 = arith.select %c, %x, %y : memref<2xf32>
  return %0 : memref<2xf32>
}

// -----

func.func @main(%n: index, %x: memref<2xf32>) {
  // expected-error@+1 {{must not carry or yield a memref}}
  %0 = scf.for %i = %n to %n step %n iter_args(%carried = %x) -> memref<2xf32> {
    scf.yield %carried : memref<2xf32>
  }
  return
}

// -----

func.func @main(%i: index, %x: memref<2xf32>) {
  linalg.map outs(%x : memref<2xf32>) () {
    // expected-error@+1 {{reads a memref that 'linalg.map' is writing}}
    %0 = memref.load %x[%i] : memref<2xf32>
    linalg.yield %0 : f32
  }
  return
}

// -----

func.func @main(%i: index, %x: memref<2xf32>, %y: memref<2xf32>) {
  linalg.map outs(%x : memref<2xf32>) (%old: f32) {
    // expected-error@+1 {{is not supported in the body of 'linalg.map'}}
    memref.store %old, %y[%i] : memref<2xf32>
    linalg.yield %old : f32
  }
  return
}

// -----

memref.global "private" @state : memref<2xf32> = dense<0.0>
func.func @main() -> memref<2xf32> {
  // expected-error@+1 {{needs a global that is constant}}
  %0 = memref.get_global @state : memref<2xf32>
  return %0 : memref<2xf32>
}

// -----

func.func @main(%i: index, %x: tensor<3xvector<2xf32>>) -> vector<2xf32> {
  // expected-error@+1 {{'tensor.extract' op is not supported on vectors}}
  %0 = tensor.extract %x[%i] : tensor<3xvector<2xf32>>
  return %0 : vector<2xf32>
}
