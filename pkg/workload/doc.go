// Package workload says what evicting a pod will do, and whether that may happen now. The planner, the
// disruption executor, the drain and explain all ask it. It does no I/O and reads no clock.
//
//	Is the pod protected, or would its work be lost?       View.Protection
//	Does its PodDisruptionBudget allow the eviction?       CheckPDBs
//	Can its workload spare it?                             View.Brake
//	How large will its successor be?                       View.AtSuccessorSize
//	Is room needed now, and is a successor still to come?  View.NeedsRoom, View.Uncreated
//
// # Where the brake is stored, and when it does not apply
//
// The brake keeps a disruption from taking a workload down. It is checked before a node is chosen, and again before
// each eviction. A pod that is not Ready is held only if evicting it could deadlock an ordered StatefulSet. A workload
// is a Deployment with all its ReplicaSets, or any other controller.
//
// A restart does not release it. Before its first eviction, a disruption records each workload's Ready replicas in the
// pool's annotation karpenter-scheduler/evictions.v1. The record goes when the workload has had that many again for 3
// minutes, is scaled down to what it has, or is deleted. For a controller that is not built into Kubernetes, missing
// pods are taken for a scale-down after an hour.
//
// It does not apply in full in these cases:
//
//   - A forced drain heeds only the 25%, a rollout and the order of a StatefulSet, and for 5 minutes at most. After a spot or
//     reservation warning, it ignores rollouts, and waits until 30 seconds and the pod's grace period before EC2 takes the instance.
//   - A terminationGracePeriod ends a drain that the brake holds. Unlike a PDB, the brake still keeps such a node from
//     being chosen.
//   - To renew a node, replicas that were already unavailable are not counted, since the new node may mend them.
//   - To make room, replicas that have been unavailable for over a minute are not counted, since they may be the ones
//     that wait.
//   - A node on which successors fail is replaced as soon as it drifts or needs repair, even while the drains that
//     wait for those successors spend the budget, up to twice the budget in all. So undoing a bad change mends the
//     workload.
//   - To renew a node, replicas without a PDB that can only move together are evicted together.
//
// # Room for successors
//
//   - For which pods? Those that have a successor. A pod without a controller, or with nodeName in its template, has
//     none that could use the room.
//   - When? As the drain begins. For a blocked pod, or a critical one that is evicted after it, only when it can go,
//     or 5 minutes before it has to. A pod that waits for a PDB or the brake is blocked once they have let no pod go
//     for 15 minutes, or if they never could. A PDB that an operator tightens while a workload under it has a Record
//     gets those 15 minutes too. A pod that waits for a rollout keeps its room.
//   - How much? The larger of the pod's requests and its successor's. A pod that was resized in place comes back as it
//     was created, and one of an outdated StatefulSet or a bare ReplicaSet as the template says.
//   - For how long? While the controller owes the pod, as during a Job's backoff, and for 15 minutes at most.
//
// A resize is remembered in memory. After a restart the template stands in for the pod as it was created, and lacks
// what a webhook added. A webhook that gives the successor more than its predecessor ever had is not foreseen; such a
// successor is planned for when it comes.
package workload
