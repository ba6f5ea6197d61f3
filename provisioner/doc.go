// Package provisioner holds what the loops that buy and remove nodes share: their Env, and the rules for
// reading claims and pools. The loops are the packages below it.
//
// # Glossary
//
//   - Claim, pool, class: A NodeClaim, a NodePool, an EC2NodeClass.
//   - Group: Pods that the filters cannot tell apart. A nodeless group is one whose pods fit on no node.
//   - Offering: An instance type in a zone, at a capacity type and a price.
//   - Snapshot: The cluster, its pools and its pending pods as a value. It can be forked, a plan can be applied to it,
//     and its nodes can be drained.
//   - Plan: The nodes to buy, and where the pods go.
//   - Slot: Room that is held on a node for pods of one group: pending ones, those of a move, or a buffer's. In a
//     snapshot, stand-in pods take that room up.
//   - Headroom: A CapacityBuffer's slots. Any real pod may take that room.
//   - Move: The removal of nodes by choice, or the eviction of some of a node's pods to make room, with the room that
//     is planned for those pods: its replacement.
//   - Successor: The pod that a controller creates in place of an evicted one.
//   - Surge: Starting a successor before the eviction. The pod is released for that: taken out of its ReplicaSet.
//   - Brake: The limit on how many of a workload's pods are disrupted at once, which stops moves while successors
//     fail.
//   - Our pods: Those that name one of this scheduler's profiles. Nodes are bought for other schedulers' pods too.
//
// # Loops
//
// cmd/karpenter-scheduler/app wires everything: start at run.go, then provisioning.go and loops.go. Every replica
// syncs its caches. The leader schedules, and runs the loops for as long as package takeover holds Karpenter's lease.
// Each loop has its name in the log, and most have it in the metrics too. These are the packages, with their loops'
// names:
//
//   - provisioning plans for a batch of pods, creates NodeClaims, cancels those that no pod needs, and holds room for
//     moves. It logs under provision, as slots and headroom do.
//   - slots compares each group's pods with its slots, stores the slots (slots), and lifts the reserved taint
//     (reservations).
//   - headroom finds or buys the buffers' spare room, and gangs that of gangs.
//   - lifecycle launches, registers, initialises and expires each claim (lifecycle), and removes claims without an
//     instance and instances without a claim (collect).
//   - disruption keeps the conditions Drifted and Consolidatable (marks), chooses nodes for repair, emptiness, expiry
//     and drift (disruption), follows workloads' recovery (brake), reboots (reboot) and nodes that were terminated
//     first (vacancies), and undoes failed moves (rollback).
//   - consolidation searches for savings (consolidation), and writes pods' deletion costs (deletion-costs).
//   - makeroom makes room for a pod that no new node can help (room).
//   - termination drains a deleted node or claim, ends its instance, and removes the finalizers.
//   - interruption deletes the claims of instances that EC2 takes away (interruption) or finds broken (status-checks).
//   - surge puts a pod back in its ReplicaSet if its surge has failed or is no longer needed.
//   - nodepool, buffer (capacitybuffer) and nodeoverlay write those objects' status, and staticpool keeps a pool at
//     its replicas (static).
//   - metrics counts blocked nodes. Its other series are read off the caches at each scrape.
//
// pkg/cloud/aws has the loop nodeclass, and timers under the name aws that refresh instance types, prices, instances
// and zonal shifts, and delete idle launch templates.
//
// # Why it shares the scheduler's process
//
// A second process would need a copy of each profile's plugins and arguments, and the two copies would come to differ.
// It would not see pods that are being bound, which are only in the scheduler's cache, so a node could be removed or
// promised twice. One lease also covers both parts, and pods and nodes are cached once.
package provisioner
