// What JAX does not export for a CPU. The values are worked out from the specification.
// RUN: %mpirun -n 4 kina run %s --verify | FileCheck %s
// RUN: %exits 1 kina run %s 2>&1 | FileCheck %s --check-prefix=ALONE
// ALONE: processes.mlir:[[#]]:[[#]]: error: {{.*}} is for 4 ranks, but the job has 1

module attributes {mhlo.num_replicas = 2 : i32, mhlo.num_partitions = 2 : i32} {
  sdy.mesh @reversed = <["x"=2], device_ids=[1, 0]>

  // Every rank's value, in the order of the ranks.
  func.func private @all(%x: tensor<1xf32>) -> tensor<4xf32> {
    %0 = "stablehlo.all_gather"(%x) {all_gather_dim = 0, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>} : (tensor<1xf32>) -> tensor<4xf32>
    return %0 : tensor<4xf32>
  }

  func.func @main() -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>,
                        tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>,
                        tensor<2xf32>) {
    // 10 * replica + partition + 1
    // CHECK: EXEC @main
    // CHECK-NEXT: 4xf32=1 2 11 12
    %replica = stablehlo.replica_id : tensor<ui32>
    %partition = stablehlo.partition_id : tensor<ui32>
    %one = stablehlo.constant dense<1> : tensor<ui32>
    %ten = stablehlo.constant dense<10> : tensor<ui32>
    %tens = stablehlo.multiply %replica, %ten : tensor<ui32>
    %units = stablehlo.add %partition, %one : tensor<ui32>
    %number = stablehlo.add %tens, %units : tensor<ui32>
    %real = stablehlo.convert %number : (tensor<ui32>) -> tensor<f32>
    %x = stablehlo.reshape %real : (tensor<f32>) -> tensor<1xf32>
    %r0 = call @all(%x) : (tensor<1xf32>) -> tensor<4xf32>

    // With no channel, a group holds replicas; with no groups, all of them.
    // CHECK-NEXT: 4xf32=12 14 12 14
    %sum = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }) {replica_groups = dense<> : tensor<0x0xi64>} : (tensor<1xf32>) -> tensor<1xf32>
    %r1 = call @all(%sum) : (tensor<1xf32>) -> tensor<4xf32>

    // With a channel, it holds those replicas of each partition in turn.
    // CHECK-NEXT: 4xf32=11 1 12 2
    %r2 = "stablehlo.all_gather"(%x) {all_gather_dim = 0,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>} : (tensor<1xf32>) -> tensor<4xf32>

    // Groups of different sizes, and a body that is not a sum.
    // CHECK-NEXT: 4xf32=1 264 264 264
    %product = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.multiply %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }) {use_global_device_ids, channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = dense<[[3, 1, 2], [0, -1, -1]]> : tensor<2x3xi64>}
        : (tensor<1xf32>) -> tensor<1xf32>
    %r3 = call @all(%product) : (tensor<1xf32>) -> tensor<4xf32>

    // CHECK-NEXT: 4xf32=11 12 11 12
    %fromReplica = "stablehlo.collective_broadcast"(%x) {
        replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>} : (tensor<1xf32>) -> tensor<1xf32>
    %r4 = call @all(%fromReplica) : (tensor<1xf32>) -> tensor<4xf32>

    // CHECK-NEXT: 4xf32=1 1 11 11
    %fromPartition = "stablehlo.collective_broadcast"(%x) {
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<1xf32>) -> tensor<1xf32>
    %r5 = call @all(%fromPartition) : (tensor<1xf32>) -> tensor<4xf32>

    // A process in no group gets zeros.
    // CHECK-NEXT: 4xf32=0 0 11 12
    %some = "stablehlo.collective_broadcast"(%x) {
        replica_groups = dense<[[1]]> : tensor<1x1xi64>} : (tensor<1xf32>) -> tensor<1xf32>
    %r6 = call @all(%some) : (tensor<1xf32>) -> tensor<4xf32>

    // CHECK-NEXT: 4xf32=0 0 1 2
    %sent = "stablehlo.collective_permute"(%x) {
        source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<1xf32>) -> tensor<1xf32>
    %r7 = call @all(%sent) : (tensor<1xf32>) -> tensor<4xf32>

    // Each rank offers [x, -x], and the first replica keeps the largest x.
    // CHECK-NEXT: 4xf32=11 12 -1 -2
    %negated = stablehlo.negate %x : tensor<1xf32>
    %pair = stablehlo.concatenate %x, %negated, dim = 0
        : (tensor<1xf32>, tensor<1xf32>) -> tensor<2xf32>
    %largest = "stablehlo.reduce_scatter"(%pair) ({
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.maximum %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }) {scatter_dimension = 0, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}
        : (tensor<2xf32>) -> tensor<1xf32>
    %r8 = call @all(%largest) : (tensor<1xf32>) -> tensor<4xf32>

    // The mesh puts partition 1 first, so that takes the first part and gives the first.
    // CHECK-NEXT: 4xf32=11 1 11 1
    // CHECK-NEXT: 2xf32=2 1
    // CHECK-NOT: {{.}}
    %whole = stablehlo.constant dense<[1.0, 11.0]> : tensor<2xf32>
    %manual:2 = "sdy.manual_computation"(%whole) <{
        in_shardings = #sdy.sharding_per_value<[<@reversed, [{"x"}]>]>,
        out_shardings = #sdy.sharding_per_value<[
            <@reversed, [{}], replicated={"x"}>, <mesh<["x"=2], device_ids=[1, 0]>, [{"x", ?}p0]>]>,
        manual_axes = #sdy<manual_axes{"x"}>}> ({
    ^bb0(%part: tensor<1xf32>):
      %parts = func.call @all(%part) : (tensor<1xf32>) -> tensor<4xf32>
      sdy.return %parts, %x : tensor<4xf32>, tensor<1xf32>
    }) : (tensor<2xf32>) -> (tensor<4xf32>, tensor<2xf32>)

    return %r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7, %r8, %manual#0, %manual#1
        : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>,
          tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<2xf32>
  }
}
// REQUIRES: mpirun
