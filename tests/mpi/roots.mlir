// Groups that are axes of a mesh, and roots that are known only at run time.
// RUN: %mpirun -n 4 kina run %s --input=1xi32=1 --verify | FileCheck %s

// Ranks 0 to 3 lie on the mesh in row-major order. These are rank 0's results.
// CHECK: 4xui32=0 2 1 3
// CHECK-NEXT: 1xui32=1
// CHECK-NEXT: 1xui32=2
module attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  sdy.mesh @mesh = <["i"=2, "j"=2]>
  func.func @main(%root: tensor<1xi32>) -> (tensor<4xui32>, tensor<1xui32>, tensor<1xui32>) {
    %id = stablehlo.partition_id : tensor<ui32>
    %x = stablehlo.reshape %id : (tensor<ui32>) -> tensor<1xui32>
    %all = "stablehlo.all_gather"(%x) <{all_gather_dim = 0 : i64, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh,
            axes = [#stablehlo.axis_ref<name = "j">, #stablehlo.axis_ref<name = "i">]>}>
        : (tensor<1xui32>) -> tensor<4xui32>
    %sum = "stablehlo.collective_reduce"(%x) <{use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = #stablehlo.replica_group_mesh_axes<mesh = #stablehlo.mesh<axes = [
            #stablehlo.mesh_axis<name = "i", size = 2>, #stablehlo.mesh_axis<name = "j", size = 2>]>,
            axes = ["j"]>}> ({
    ^bb0(%a: tensor<ui32>, %b: tensor<ui32>):
      %c = stablehlo.add %a, %b : tensor<ui32>
      stablehlo.return %c : tensor<ui32>
    }) : (tensor<1xui32>) -> tensor<1xui32>
    %sent = "stablehlo.collective_broadcast"(%x, %root) <{has_dynamic_root,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>,
        replica_groups = dense<[[1, 3], [0, 2]]> : tensor<2x2xi64>}>
        : (tensor<1xui32>, tensor<1xi32>) -> tensor<1xui32>
    return %all, %sum, %sent : tensor<4xui32>, tensor<1xui32>, tensor<1xui32>
  }
}
// REQUIRES: mpirun
