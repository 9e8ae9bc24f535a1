// RUN: kina opt %s --kina-import --split-input-file --verify-diagnostics

module attributes {mhlo.num_replicas = 1 : i32} {
  func.func @main(%x: tensor<2xf32>) {
    // expected-error@+1 {{names process 1, but the module has 1}}
    %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 0,
        replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<4xf32>
    return
  }
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error@+1 {{needs groups that hold each of the 3 processes once}}
  %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 0,
      replica_groups = dense<[[0, 2]]> : tensor<1x2xi64>} : (tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error@+1 {{needs groups of one size}}
  %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 0,
      replica_groups = dense<[[0, 2], [1, -1]]> : tensor<2x2xi64>}
      : (tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<3xf32>) {
  // expected-error@+1 {{needs a size that splits into 2 equal parts, not 3}}
  %0 = "stablehlo.all_to_all"(%x) {split_dimension = 0, concat_dimension = 0, split_count = 2,
      replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error@+1 {{needs distinct sources and distinct targets}}
  %0 = "stablehlo.collective_permute"(%x) {
      source_target_pairs = dense<[[0, 1], [2, 1]]> : tensor<2x2xi64>}
      : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

sdy.mesh @mesh = <["x"=2]>
func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{needs distinct axes of its mesh in a sharding, not "y"}}
  sdy.manual_computation(%x) in_shardings=[<@mesh, [{"y"}]>] out_shardings=[] manual_axes={"x"}
      (%part: tensor<2xf32>) { sdy.return } : (tensor<4xf32>) -> ()
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{uses @missing, which is not a valid mesh}}
  sdy.manual_computation(%x) in_shardings=[<@missing, [{"x"}]>] out_shardings=[] manual_axes={"x"}
      (%part: tensor<2xf32>) { sdy.return } : (tensor<4xf32>) -> ()
  return
}

// -----

sdy.mesh @mesh = <["x"=2]>
func.func @main(%x: tensor<4xf32>) {
  // expected-error@+1 {{declares its argument as 'tensor<4xf32>', but it is 'tensor<2xf32>'}}
  sdy.manual_computation(%x) in_shardings=[<@mesh, [{"x"}]>] out_shardings=[] manual_axes={"x"}
      (%part: tensor<4xf32>) { sdy.return } : (tensor<4xf32>) -> ()
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error@+1 {{needs a first dimension with one part for each member of a group}}
  %0 = kina.all_gather(%x) {groups = [array<i64: 0, 1>]} : (tensor<2xf32>) -> tensor<3x2xf32>
  return
}
