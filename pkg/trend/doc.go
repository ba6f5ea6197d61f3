// Package trend says what each NodePool's pods are about to need, from how they have come and gone in the last minutes.
// Purchases use that to size nodes for the pods that will come, and consolidation to make only savings that will last.
// It does no I/O and reads no clock.
//
// # What is noticed
//
//   - Pods keep growing if their requests have risen in each of three intervals in a row, of 4, 16 or 32 seconds. A
//     few bursts are not growth, nor is a rise by a fifth and 48 pods within 48 seconds. New nodes are made larger,
//     and that much free room is kept.
//   - Pods keep coming back if their requests have reached the same level three times, at most 5 minutes apart, as
//     with a series of rollouts or a frequent CronJob. The room up to that level is kept for twice the longest gap,
//     and 5 minutes at most. That includes empty nodes, even at consolidateAfter: 0s.
//   - Pods are queued at a pool's limits if pods wait for the limit, and a pod has left within 2 minutes. No pod is
//     moved to save money. Empty nodes still go.
//   - Pods keep coming and going if some have come or gone in each of three intervals of 32 seconds. Evictions and
//     their successors do not count. A move must save more, and new pods keep off nodes that are under half full.
//
// A node whose room is kept has the cause room_needed. The history is in the leader's memory, so a new leader knows
// only when the present pods were created, and plan and explain answer for a cluster at rest.
//
// # How much growth is bought for
//
// Nothing is bought until a pod needs a node, and no node is added for pods that have yet to come. But the nodes that
// a plan buys get larger types, with room for the growth of one and a half times a node's boot time, less the room
// that the pool has free. For another scheduler's pods it is half as much: they are scattered over all free room, and
// their scale-downs empty no node.
//
//   - No more growth is expected than has just been seen, nor more than a tenth of the pool's requests or 16 average
//     pods, whichever is larger.
//   - Nodes with accelerators, and those in a capacity reservation, are never enlarged.
//   - A node is enlarged only if the pool's limits would allow another of that size, and it keeps its minValues.
//
// If the pods do not come, consolidation shrinks the node.
//
// The constants here, and those of the minimum saving in package consolidate, are tuned with BenchmarkDay of
// test/consolidation, which plays days of up to real length in virtual time.
package trend
