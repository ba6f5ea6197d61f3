// Package device knows the devices of Dynamic Resource Allocation (DRA): those that nodes have published, those
// that a node will publish once it runs, and those that a pod asks for. It reads caches, and does no I/O.
//
// An Inventory follows the cluster, and hands out Views. Package plugin/dra allocates a View's devices with
// kube-scheduler's own plugin, and package planner turns the result into room on nodes.
//
// # What a new node is expected to have
//
// For each driver, the first of these that applies:
//
//  1. What a node of the same pool and instance type has published. That covers MIG, shared GPUs and any driver. It is
//     remembered after the node has gone, until the pool's template changes or the process restarts. A node with fewer
//     devices than its type lists is not believed.
//  2. The built-in table, if a DeviceClass names the driver. It goes by the type's name, labels and capacity, so it
//     serves a --catalog too.
//  3. What a node of the same type has published in another pool, or in none.
//
// A pool gets no devices of a built-in driver while its nodes run the device plugin in that driver's place.
//
// # From the plan to the pod
//
//   - Fallback types: Each type that Fleet may choose meets the claims.
//   - Limits: Claimed GPUs count against limits.nvidia.com/gpu, by the type's capacity.
//   - Adapters: A claim for EFA has the instance launched with its adapters, as a request for vpc.amazonaws.com/efa
//     does.
//   - Initialisation: The NodeClaim's annotation karpenter.sh/requested-dra-drivers lists the drivers. The node waits,
//     with the reason DRADriverPoolsNotPublished, until each has published a complete pool of ResourceSlices. For a
//     plain request, the device plugin or the driver will do.
//   - The driver's DaemonSet: It should tolerate the pool's taints and the reserved taint.
//   - Slots: While a node awaits pods that take devices, our scheduler gives its devices to no others of the same or a
//     lower priority.
//   - A ResourceClaim that several pods name: They get one node, and later ones wait for room there. They never surge.
//     Unless all may be unavailable at once, the node is not consolidated, and is renewed only if they have no
//     PodDisruptionBudget.
//   - Devices on a network: Nodes are bought where their slices' selectors reach, for as many pods as there are free
//     devices.
//
// With --ignore-dra-requests, which is Karpenter's default, no node is bought for a pod that has resourceClaims, and
// no move of one is planned. Plain requests are served either way.
package device
