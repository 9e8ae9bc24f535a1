// RUN: kina opt %s --split-input-file --verify-diagnostics --torch-backend-to-tosa-backend-pipeline

func.func @main(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %one = torch.constant.int 1
  %0 = torch.aten.exp %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  // expected-error @+1 {{'torch.aten.unheard_of' op cannot become TOSA}}
  %1 = torch.aten.unheard_of %0, %one : !torch.vtensor<[2],f32>, !torch.int -> !torch.vtensor<[2],f32>
  %2 = torch.aten.exp %1 : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %2 : !torch.vtensor<[2],f32>
}

// -----

// expected-error @+1 {{cannot become TOSA: sizes must be static, and argument 0 is '!torch.vtensor<[?],f32>'}}
func.func @main(%x: !torch.vtensor<[?],f32>) -> !torch.vtensor<[?],f32> {
  %0 = torch.aten.exp %x : !torch.vtensor<[?],f32> -> !torch.vtensor<[?],f32>
  return %0 : !torch.vtensor<[?],f32>
}

// -----

func.func @main(%x: !torch.vtensor<[2],f64>) -> !torch.vtensor<[2],f64> {
  // expected-error @+1 {{'torch.aten.exp' op cannot become TOSA: it has no tensors of f64}}
  %0 = torch.aten.exp %x : !torch.vtensor<[2],f64> -> !torch.vtensor<[2],f64>
  return %0 : !torch.vtensor<[2],f64>
}

// -----

// expected-error @+1 {{'func.func' op cannot become TOSA: it takes or gives '!torch.int'}}
func.func @main(%n: !torch.int) -> !torch.int {
  return %n : !torch.int
}

// -----

func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @+1 {{'stablehlo.negate' op cannot become TOSA}}
  %0 = stablehlo.negate %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

func.func @main(%x: !torch.vtensor<[2],ui32>) -> !torch.vtensor<[2],i1> {
  // expected-error @+1 {{it has no unsigned integers of over 16 bits}}
  %0 = torch.aten.lt.Tensor %x, %x : !torch.vtensor<[2],ui32>, !torch.vtensor<[2],ui32> -> !torch.vtensor<[2],i1>
  return %0 : !torch.vtensor<[2],i1>
}
