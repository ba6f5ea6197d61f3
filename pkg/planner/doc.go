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
package planner
