// Package headroom turns CapacityBuffers into spare pods, which exist in memory only, and finds a slot on
// a node for each. It does no I/O and reads no clock.
//
// A spare pod's slot is room that is known to be free. Unlike a pending pod's, it keeps no pod out: neither the
// scheduler nor a plan for real pods sees it. Only what would remove a node does.
//
// [Resolve] reads a CapacityBuffer (buffer.go). [Place] then keeps the slots that still fit (keep.go), gives way to
// pending pods (yield.go), plans the slots that are missing (place.go), and moves slots off idle nodes (vacate.go).
//
// # The spare pods
//
// Spare pods have the template's labels, requests, selectors, tolerations, affinities, spread constraints and host
// ports, and the scheduler's own filters judge where they fit.
//
//   - A limit without a request: Counts as the request, as in a pod.
//   - What admission adds: With scalableRef, sidecars, default requests, overhead, node selectors, tolerations and the
//     scheduler name come from the workload's own newest pod of its current template. Until there is one, an older pod
//     gives the same, but selectors and tolerations only with a RuntimeClass. A ReplicaSet's pod counts as current if
//     it has the template's selectors and tolerations. Affinities are always the template's. With podTemplateRef or no
//     pods, only the template counts.
//   - Volumes and volumeClaimTemplates: Left out: the room may be in any zone, and counts no attachments. Pin it with
//     a node selector.
//   - Priority: Always the lowest.
//   - Annotations: Dropped. The room follows no spot share, and do-not-disrupt does not protect it.
//   - resourceClaims from a template: Each spare pod has its devices kept free.
//   - nodeName, or a resourceClaimName: The buffer is refused.
//   - A schedulerName that is not a profile, and that --provision-for-schedulers leaves out: The buffer is refused.
//
// # Who gets the room
//
// Any pod of any namespace may take it: a buffer makes sure that room exists, and reserves nothing. Neither the
// scheduler nor a plan for real pods sees spare pods, so they change no pod's spread, affinity or spot share.
//
// Free room counts wherever it is, on nodes without a NodeClaim and on nodes that are still starting too. Short of a
// disruption, a spare pod stays on its node for as long as it fits there. That is checked a second after a pod arrives
// on the node, and otherwise every 10 s; on a large cluster the checks take at most a fifth of the time. Only the pods
// that have lost their room go to the planner, up to 1,000 at a time.
//
// Pending pods come first:
//
//   - Buffers are planned beside them, and never hold up their batch. At most 50 NodeClaims for buffers await their
//     launch at once.
//   - Under a NodePool's limits, buffers get what pending pods leave. Among buffers there is no order.
//   - If pending pods cannot use the spare room and lack a share of the limits, buffers give up nodes that run no pod.
//     Those go as empty, so this needs a consolidateAfter other than Never.
//
// After three nodes in a row that did not hold a buffer's pods, it gets no new room for a minute, and then for twice
// as long each time, up to 30 minutes. The count starts afresh at a new node that still holds them three minutes after
// it is ready, or whose room pods have taken. After two that never initialise, it waits until they are deleted or
// their pool or class is edited.
//
// # Disruption
//
//   - Empty: The node is not empty. A buffer that shrinks leaves first the nodes that run no pod.
//   - Underutilized: The room moves as a pod would, but costs no eviction: to other nodes, or to a cheaper one that is
//     ready before the old one goes. For WhenEmpty, see below.
//   - Drifted, unhealthy: The move waits only for the real pods' new nodes. The room is restored as soon as the move
//     begins, or under a tight limit once the node is deleted, so it may be missing while a node boots.
//   - Expiring, interrupted, deleted: The room is restored elsewhere, so it may be missing while a node boots.
//
// In a WhenEmpty pool, a node that runs no pod gives up its spare room if all of that fits on nodes that do run pods,
// and then goes as empty. Nothing is bought for this. So that room which comes and goes is not counted on, those nodes
// must have been ready, and have lost no pod, for 10 minutes under one leader.
//
// If a node has to be bought for a buffer just after a consolidation, although the cluster has no more pods than
// before, that move counts as a backfire and its workloads are not moved again for a while.
//
// A buffer's room on a node is a slot that keeps no pod out. These slots are recorded in the annotation
// karpenter-scheduler/headroom, on its NodeClaim or on a Node that has none. A new leader starts from those, so it
// neither buys the room again nor removes it. Karpenter leaves no such record, so a new leader also removes no node as
// empty or underused until it has been through all spare pods, for a minute at most.
package headroom
