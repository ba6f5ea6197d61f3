// Package planner decides which nodes to buy and which pods go where. It does no I/O and reads no clock:
// equal input gives an equal plan.
//
// Solve takes a pod through these stages. Each takes the result of the one before and returns its own.
//
//  1. Read (read.go, read_*.go) turns the Input into a model.Problem, which no later stage changes. Equal
//     pods are a group. Nodes and offerings that no pod can tell apart by labels and taints are a template.
//     The filters screen each template once for each kind of pod.
//  2. Assign (package assign) places pods one by one, as kube-scheduler would, to settle what depends on
//     their order. A pod goes on an existing node, or becomes an item that needs a new node in some domain.
//  3. Pack (package newnodes, over the bin packer in package pack) chooses the cheapest nodes for the items.
//  4. Offer (package offer) chooses the fallback instance types and zones of each node.
//  5. Verify (verify.go) has kube-scheduler's real filters replay the whole proposal.
//  6. Report (plan.go, claim.go, reasons.go) writes out the Plan, with a reason for each pod that is left out.
//
// Before stage 2, groups that the stages cannot tell apart are merged, and before stage 5 parted again (merge.go).
//
// Solve (solve.go) runs stages 2 and 3 more than once where that may give a better plan: with several
// strategies for the default spread (spread.go), and with fewer pods or preferences when a limit is too low
// for all (trim.go). If the filters refuse a pod, it restricts that pod's group and starts again from stage 2.
//
// If pods claim devices, Solve first rewrites the input so that those are resources like any other (devices.go).
//
// BuildModel (model.go) runs only the first stage, for the search in package consolidate. Package drain
// checks that a plan for the pods of leaving nodes can be carried out one eviction at a time.
//
// # What a plan assumes
//
//   - Devices: A node has those of its ResourceSlices. Until 3 minutes after its initialisation, a driver that has
//     published none is taken to bring the expected ones. Each claim and each driver counts as a resource, of which
//     the real allocator has measured each node's amount.
//   - CSI drivers: A node has those of its real CSINode. Until 3 minutes after its initialisation, it is taken to have
//     every installed driver.
//   - A generic ephemeral volume of a pod that is to move: The successor gets a new, unbound claim from the template.
//     Its class's topology and the node's attachment limit count, and the old volume's zone does not. If the class
//     binds immediately, the new volume is taken to be where the old one is.
//   - Refusals: A node that has refused a group takes none of its pods, and nothing is bought for them in a pool whose
//     new nodes keep doing so. Both still count as domains of a spread.
//
// The planner is stricter than the filters in two ways, so that it never saves money by weakening a spread:
//
//   - A zone, or any other domain, counts if a node is in it or if one of the pod's pools could launch there, even
//     while it is sold out. A zone that none could launch in does not count. Nor does an empty zone that a pod's
//     volume keeps it out of, and if a node there would block that pod, the plan's other pods avoid the zone where
//     they can.
//   - A spread over hosts takes the emptiest host as empty. A node gets at most maxSkew of the pods.
//
// # Merging and arranging
//
// Groups that differ only in what nothing in the cluster reads, such as a label that no term selects by or the name of
// a volume claim, are planned as one. An anti-affinity by hostname with mismatchLabelKeys is one rule for all tenants.
// The replicas of a StatefulSet then take the zones in turn, by ordinal (ordinals.go).
//
// After packing, large pods trade places with small ones at no cost, so that some nodes have few pods and can later be
// emptied with few evictions. This gathers at most a quarter of a group on a node. A workload that is wholly on one
// node is split wherever a free swap exists.
//
// # Volumes on a node's own disks
//
// A claim of a kubernetes.io/no-provisioner class, or of a CSI driver with storageCapacity, needs storage that is
// published only once its node runs. A node is bought for it, and is taken to get that storage until 3 minutes after
// its initialisation.
//
//   - If the class has storage, and none of it belongs to a single node, nothing is assumed: nodes are bought where
//     that storage is.
//   - If other nodes have volumes of a static class, a new node is taken to get as many as the one with the most.
//   - If the volume does not come, nothing more is bought for the pod in that pool while the node stands idle. If it
//     is removed, the pool pauses.
//
// # The default spread
//
// Pools are judged separately, unless some pod could use either. Consolidation asks at least as much for undoing a
// spread as buying pays for one, so the two do not alternate. Fleet is offered every zone in which a node keeps the
// plan's spread, whatever it picks for the other nodes. The rule about half of the replicas counts pods and not
// processors, so on spot the cheapest zone tends to get the largest pods. Pods that must share a node with others are
// spread only by the choice of their node's zone.
package planner
