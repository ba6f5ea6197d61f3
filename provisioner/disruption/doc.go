// Package disruption removes nodes by choice: those that are unhealthy, empty, drifted or about to expire. Whatever
// the reason, a node goes only by way of the Executor.
//
// # Steps of a move
//
// Emptiness, drift, expiry, repair, consolidation and making room all take these steps:
//
//  1. Check the budgets, and what keeps pods. A node that pods are on their way to is left alone.
//  2. Taint the node, and give its claim the condition DisruptionReason.
//  3. Hold room for its pods, launching nodes if need be. The old node's share of its pool's limits passes to the
//     replacements, so a full pool can replace its nodes, and exceeds its limits by those nodes until they are gone.
//  4. Wait until the replacements are initialised, ask whether they accept the pods, and wait for the successors of
//     pods that surge.
//  5. Check again, against the API server rather than a cache, at least a second after the taint.
//  6. Record the workloads for the brake, and delete the claim, which starts its termination.
//
// The move is rolled back if a replacement fails, a pod arrives, the held room is lost, a protection or a budget of
// zero appears, the cause passes, or 10 minutes go by once the replacements are initialised; a surge has its own time.
// The event DisruptionBlocked says which. A slow replacement is waited for until its launch is given up, or for 70
// minutes after it has registered. If other drains have merely spent a PDB, the brake's 25% or a budget, a move that
// holds room waits for its turn; a consolidation waits at most 2 minutes. A move finds new room if its own
// surges took what was held, but a consolidation buys none.
//
// A rollback lifts the taint, releases the room and deletes replacements that are not up yet. One that is up goes as
// an empty node, within the budgets but whatever consolidateAfter says, unless pods have found it. The node is then
// left alone for 10 seconds, and twice as long after each further failure, up to 10 minutes, or one once it is empty.
// A consolidation that fails after surging pods backs off for 15 minutes, doubling up to 12 hours.
//
// A new leader rolls back the moves of the last one, but keeps their replacements, and plans its own moves onto them.
// One that no move uses goes as an empty node. In a static pool it is removed once no node needs it, or 10 minutes
// after its launch.
//
// # Reboot
//
// With --aws-feature-gates=RebootForRepair=true and the gate NodeRepair (in the chart,
// settings.awsFeatureGates.rebootForRepair), an initialised node is rebooted in place if its only fault is
// AcceleratedHardwareReady False with one of these NVIDIA XID codes in the reason: 46, 48, 54, 62, 63, 95, 109, 110,
// 136, 140, 143, 155, 156, 158. It keeps its instance and its place in a reservation. The role needs
// ec2:RebootInstances.
//
// A reboot starts as a move does, under the breaker and the budgets for Unhealthy. The node then has the taints
// karpenter.sh/rebooting and karpenter.sh/disrupted, and its claim the condition Rebooting. A restart resumes at any
// stage.
//
//   - RebootRequested: Pods are evicted as PDBs and the brake allow; DaemonSet pods stay. No room is held: successors
//     get nodes like any pending pod. Time limit: when the terminationGracePeriod ends, the pods that are left go
//     through the reboot. Without one, the reboot is called off after 10 minutes.
//   - RebootRequested: EC2 is asked for the reboot. Time limit: after 5 minutes, or at once if that is denied.
//   - RebootIssued: The node has to show a new boot ID, be Ready, and lose its fault. Failed status checks do not
//     remove it meanwhile. Time limit: after 20 minutes.
//   - RebootSucceeded: The taints are lifted.
//   - RebootFailed: The node is replaced like any unhealthy one.
//
// A third fault within 24 hours is not rebooted but replaced. Neither is a node rebooted whose pods have no room
// elsewhere and may not all be down at once. Until EC2 is asked, a reboot is called off by recovery, by do-not-repair,
// or by turning the gate off. The events are RebootRequested, RebootDelayed, RebootObserved, RebootSucceeded and
// RebootFailed, and karpenter_nodes_reboots_total counts the results.
//
// # Terminating first
//
// A node in a full capacity reservation, or in a static pool at its limits.nodes, cannot be replaced while it runs,
// and so stays. --feature-gates=TerminateFirstDrift=true and TerminateFirstRepair=true (which needs NodeRepair) remove
// such a node first, if it has drifted or is unhealthy. Its pods are then down until it has terminated and the next
// node has booted. They are ordinary pending pods meanwhile, and may preempt others. No room is held for them, and
// another user of a shared reservation can take the instance.
//
// A node is terminated first only if all of this holds. Otherwise the event DisruptionBlocked, on the node or on its
// pool, says what does not.
//
//   - No other way: No plan replaces the node first. A pool that also allows on-demand therefore leaves its
//     reservation instead.
//   - It is of use: A plan places all of its pods once its instance is back in the reservation, or its place under the
//     limit is free.
//   - The usual ones: The budgets, protections and the brake allow a move.
//   - One at a time: No other node of the pool or of the reservation is leaving, other than by a drain that is stuck.
//     The reservation has lost no node for 90 seconds, since EC2's count lags.
//   - The drain can end: The pods that have no room elsewhere may all be down at once, by their PDB or else by the
//     brake's 25%. They include no two of an ordered StatefulSet and none that asks for a surge, and no protected pod
//     would keep them down. A terminationGracePeriod waives this for repair only.
//   - No rival, for drift: No pending pod of another workload, of the same priority or higher, could take the freed
//     room.
//
// So a Deployment with four of its eight replicas on one node needs a PDB that allows four.
//
// The pool then waits until the node is gone, its workloads have as many pods on nodes as before or want no more, and
// a static pool has as many initialised nodes. Until then it terminates no other node first, whatever its budgets
// allow, and replaces none for drift, expiry or savings. An image that does not boot therefore costs one node. The
// wait is stored on the pool, so it outlasts a restart; to end it by hand, remove the annotation
// karpenter-scheduler/terminated-first.v1.
package disruption
