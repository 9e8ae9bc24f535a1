// RUN: kina opt %s --split-input-file --kina-import --verify-diagnostics

func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
  // expected-error @+1 {{'tosa.exp' op is not defined from 'i32' to 'i32'}}
  %0 = tosa.exp %x : (tensor<2xi32>) -> tensor<2xi32>
  return %0 : tensor<2xi32>
}

// -----

func.func @main(%x: tensor<2xui8>) -> tensor<2xui8> {
  // expected-error @+1 {{'tosa.abs' op is not defined from 'ui8' to 'ui8'}}
  %0 = tosa.abs %x : (tensor<2xui8>) -> tensor<2xui8>
  return %0 : tensor<2xui8>
}

// -----

func.func @main(%x: tensor<2xi8>, %table: tensor<100xi8>) -> tensor<2xi8> {
  // expected-error @+1 {{a table has 256 entries for i8 and 513 for i16, but 256 is not 100}}
  %0 = tosa.table %x, %table : (tensor<2xi8>, tensor<100xi8>) -> tensor<2xi8>
  return %0 : tensor<2xi8>
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<3xf32> {
  // expected-error @+1 {{the slice must lie within the input, but 3 is more than 2}}
  %0 = "tosa.slice"(%x) {start = [2], size = [3]} : (tensor<4xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

func.func @main(%x: tensor<1x4x4x3xf32>, %w: tensor<2x1x1x5xf32>, %b: tensor<2xf32>,
                %zero: tensor<1xf32>) -> tensor<1x4x4x2xf32> {
  // expected-error @+1 {{the input must have the weights' channels, but 3 is not 5}}
  %0 = tosa.conv2d %x, %w, %b, %zero, %zero
      {acc_type = f32, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>}
      : (tensor<1x4x4x3xf32>, tensor<2x1x1x5xf32>, tensor<2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4x2xf32>
  return %0 : tensor<1x4x4x2xf32>
}

// -----

func.func @main(%x: tensor<2x3xf32>, %order: tensor<2xi32>) -> tensor<3x2xf32> {
  // expected-error @+1 {{'tosa.transpose' op needs a constant permutation}}
  %0 = "tosa.transpose"(%x, %order) : (tensor<2x3xf32>, tensor<2xi32>) -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}

// -----

func.func @main(%x: tensor<6xf32>) -> tensor<2x3xf32> {
  // expected-error @+1 {{'tosa.reshape' op needs a list of integers as 'new_shape'}}
  %0 = "tosa.reshape"(%x) : (tensor<6xf32>) -> tensor<2x3xf32>
  return %0 : tensor<2x3xf32>
}

// -----

func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{'tosa.custom' op is not supported}}
  %0 = tosa.custom %x {operator_name = "f", domain_name = "d", implementation_attrs = ""} : (tensor<2xf32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
