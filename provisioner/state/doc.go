// Package state is the leader's knowledge of the nodes: each node's NodeClaim, its Phase, and the slots
// that hold room on it for pods that have yet to arrive. It hands out snapshots for the planner.
//
// Four loops work on it. They do not import one another:
//
//   - Package slots compares each group's pods with its slots, closes slots, and publishes the rest to
//     the scheduler. It runs after every change, so it looks only at Locked.ActiveNodes.
//   - Package provisioning plans for the pods that have no slot, adds slots, and creates NodeClaims.
//   - Package headroom keeps the spare room that CapacityBuffers ask for.
//   - Package gangs finds and holds room for the pods that need it all at once.
//
// # Locks
//
// Locks are taken in this order:
//
//  1. The planning lock, Cluster.LockPlanning. It is held from the snapshot that a plan is made on until
//     the plan is committed, so that no two plans count on the same room. A slow batch lets more urgent
//     ones commit under its lock, and gives up what they have taken.
//  2. A node's write lock, which keeps the patches of Cluster.Persist in order.
//  3. The state lock, Cluster.Lock. It guards every NodeState, Node, Slot and Group. The loops also keep
//     under it whatever must change in one step with the slots, such as the open batch. It is never held
//     during a request to the API server or while the planner runs.
//  4. The locks inside PoolBackoff, changedNodes and slot.PendingPods.
//
// # The phases of a node
//
//	planned ─▶ Starting ──── initialised ───▶ Ready ◀── rolled back ──┐
//	              │                           ▲  │                    │
//	              └─ 15 minutes ─▶ Stalled ───┘  └─ chosen ─▶ Marked ─┴─▶ Moving ─▶ Draining ─▶ gone
//
// Only a Ready node takes pods, and a Starting one takes them into its slots.
//
//   - Starting: Its NodeClaim is planned, or the node has yet to initialise.
//   - Stalled: It has registered, and has not initialised in time. Its pods get room elsewhere.
//   - Ready: It is initialised.
//   - Marked: It was chosen for a move, tainted for removal or cancelled, or has lost its Node.
//   - Moving: Its pods have slots on other nodes. It may yet stay.
//   - Draining: Its NodeClaim is deleted. A node in any phase gets here if someone deletes the claim.
//
// phase.go works the phase out from the NodeClaim and the Node.
package state
