// Package room decides how to make room for pods that no further node can help, because they can run only on
// one node, or only in a pool that is at its limits. It does no I/O and reads no clock.
//
//	Find           which pods wait, and on which node or pool: a Need
//	Search.Decide  which pods to move away, or which nodes to replace: a Move
//
// Every Move has a place for each pod that it evicts and for the pods that it is made for, and the
// scheduler's filters have accepted both.
//
// # Cases
//
//   - For a DaemonSet's pod, when the DaemonSet is new, was enlarged, or is sized by a LimitRange, some pods move
//     away. If that is not possible, the node is replaced, also if it would be left empty.
//   - For a pod that requires another pod's host, some pods move away, but none that has a host affinity or is the
//     target of one. If that is not possible, the node is replaced by one that holds them all, or as many as a type
//     can.
//   - For a pod that names its node, or has a local volume there, some pods move away. If that is not possible, it
//     waits.
//   - For an in-place resize that the kubelet has Deferred, some pods move away. If that is not possible, it waits,
//     since an evicted pod loses its resize.
//   - For a pod that only a pool's limits keep out, and that outranks a pod in that pool, the pods of the emptiest
//     nodes, of 64 at most, are planned afresh with it. If that is not possible, it waits.
//
// Nothing is done for a pod that has a slot or a nomination, that a node can be bought for, that fits once terminating
// pods have ended, or that a filter refuses for another cause than room. Nodes without a NodePool are left alone, and
// a static pool's are not replaced.
//
// No pod loses its place. A move starts only if the filters accept a plan with every evicted pod and the waiting one,
// and it takes the usual steps. So a pod that fits on no instance type disrupts nothing. All that keeps a pod from
// consolidation keeps it here too, whatever the terminationGracePeriod. consolidateAfter and consolidationPolicy play
// no part. To stop it, set a budget of zero for Drifted.
//
// Moving some pods away takes as few as free enough, and those of higher priority than the waiting pod last. A
// protected pod does not keep its neighbours from moving. The node spends the budget, and has the taint
// karpenter-scheduler/surging until the successors are bound, so it stays in its load balancers.
//
// At a pool's limits, the new nodes are launched first, and the old ones then go in turns, as many at a time as the
// budgets allow. The pool is over its limits until they have. They carry the annotation
// karpenter-scheduler/over-limit.v1, so a new leader keeps their pods' slots and finishes the job. No move starts
// while another pending pod would take the moved pods' room: one of higher priority than theirs, or another
// scheduler's. If such a pod or a new protection comes during the turns, the pool stays over its limits until the
// marked nodes can go, and they have the event DisruptionBlocked.
//
// It does not loop. If a pod still waits after its move, or a DaemonSet's pod does on the node that was bought,
// nothing more is done for that workload for 5 minutes, and twice as long each time, up to a day. A new leader starts
// this count afresh.
package room
