// Package static decides what a NodePool with spec.replicas launches and removes. It does no I/O.
//
// # Shrinking
//
// Shrinking heeds no disruption budget. The nodes are drained as usual, so PDBs, do-not-disrupt and surges hold up the
// drain. Each gets the event ScaledDown. They are chosen in this order:
//
//  1. Empty replacements of a move that is not complete, and claims that have no instance yet.
//  2. Empty nodes: first those that are not initialised, then drifted ones.
//  3. Those whose pods mind least: by their number, priority and karpenter.sh/disruption-cost, times the share of the
//     node's life that is left.
//  4. Those with do-not-disrupt, on the node or on a pod.
//
// A pod that a surge has released counts as its node's. One that asks for surges and is not Ready does not, so after a
// surge that failed, the pool keeps the node whose pod serves.
package static
