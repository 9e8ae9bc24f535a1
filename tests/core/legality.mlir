// RUN: kina opt %s --split-input-file --verify-diagnostics --kina-check-core

func.func @arith_on_tensors(%x: tensor<2xf32>) {
  // expected-error@+1 {{'arith.addf' op is not supported}}
  %0 = arith.addf %x, %x : tensor<2xf32>
  return
}

// -----

func.func @signed_integers() {
  // expected-error@+1 {{uses the type 'tensor<2xui8>', which is not supported}}
  %0 = tensor.empty() : tensor<2xui8>
  return
}

// -----

func.func @region_in_body(%x: tensor<f32>, %p: i1) {
  %0 = linalg.generic {indexing_maps = [affine_map<() -> ()>], iterator_types = []}
      outs(%x : tensor<f32>) {
  ^bb0(%a: f32):
    // expected-error@+1 {{is not supported in the body of 'linalg.generic'}}
    scf.if %p {
    }
    linalg.yield %a : f32
  } -> tensor<f32>
  return
}

// -----

func.func @opaque_shape(%x: tensor<?xf32>, %shape: tensor<2xindex>) {
  // expected-error@+1 {{must take its shape from tensor.from_elements or a constant}}
  %0 = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x?xf32>
  return
}

// -----

func.func @rounding_mode(%x: f32) {
  // expected-error@+1 {{can only round to nearest}}
  %0 = arith.truncf %x toward_zero : f32 to f16
  return
}
